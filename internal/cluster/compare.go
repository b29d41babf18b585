package cluster

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// gatherBytes returns what each rank has given, which may differ in length.
func (g *Group) gatherBytes(own []byte) [][]byte {
	const word = 4
	lengths := make([]byte, word*g.Size())
	g.AllGather(lengths, binary.LittleEndian.AppendUint32(nil, uint32(len(own))))
	length := func(rank int) int { return int(binary.LittleEndian.Uint32(lengths[word*rank:])) }
	longest, all := 0, make([][]byte, g.Size())
	for rank := range all {
		longest = max(longest, length(rank))
	}
	if longest == 0 {
		return all
	}
	joined := make([]byte, longest*g.Size())
	g.AllGather(joined, slices.Concat(own, make([]byte, longest-len(own))))
	for rank := range all {
		all[rank] = joined[rank*longest:][:length(rank)]
	}
	return all
}

// Gather returns each rank's value. Package gob must be able to encode a T.
func Gather[T any](g *Group, own T) ([]T, error) {
	var encoded bytes.Buffer
	_ = gob.NewEncoder(&encoded).Encode(own) // a failure shows below, on all ranks
	all := make([]T, g.Size())
	for rank, data := range g.gatherBytes(encoded.Bytes()) {
		if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&all[rank]); err != nil {
			return nil, fmt.Errorf("the message of rank %d: %w", rank, err)
		}
	}
	return all, nil
}

// Check returns an error on all ranks if any has one. It names the first such rank, unless all have
// their own.
func (g *Group) Check(own error) error {
	var text []byte
	if own != nil {
		text = fmt.Appendf(nil, "on rank %d: %v", g.Rank(), own)
	}
	failures := slices.DeleteFunc(g.gatherBytes(text), func(text []byte) bool { return len(text) == 0 })
	if len(failures) == 0 || len(failures) == g.Size() {
		return own
	}
	return errors.New(string(failures[0]))
}

// Same returns an error unless all ranks give the same lines. It quotes the first that differs.
func (g *Group) Same(lines []string) error {
	text := []byte(strings.Join(lines, "\x00"))
	digest, digests := sha256.Sum256(text), make([]byte, sha256.Size*g.Size())
	g.AllGather(digests, digest[:])
	if bytes.Equal(digests, bytes.Repeat(digest[:], g.Size())) {
		return nil
	}
	texts := g.gatherBytes(text)
	other := slices.IndexFunc(texts, func(text []byte) bool { return !bytes.Equal(text, texts[0]) })
	linesOf := func(rank int) []string { return append(strings.Split(string(texts[rank]), "\x00"), "nothing more") }
	first, second := linesOf(0), linesOf(other)
	at := 0
	for first[at] == second[at] {
		at++
	}
	return fmt.Errorf("rank 0 has %s, but rank %d has %s", first[at], other, second[at])
}

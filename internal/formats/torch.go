package formats

import (
	"archive/zip"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/nlpodyssey/gopickle/types"

	"github.com/ampgorgonia/amp/internal/store"
)

// storages holds those that a pickle has named, by their keys.
type storages map[string]*storage

// named takes PyTorch's ("storage", class, key, device, count), to which its first format adds a None.
func (all storages) named(id any) (any, error) {
	fields, _ := id.(*types.Tuple)
	if fields == nil || fields.Len() < 5 || fields.Get(0) != "storage" {
		return &object{class: "a class of its own"}, nil
	}
	kind, isClass := fields.Get(1).(*class)
	key, isText := fields.Get(2).(string)
	count, isInt := fields.Get(4).(int)
	if !isClass || !isText || !isInt || fields.Len() > 5 && fields.Get(5) != nil {
		return nil, errors.New("a storage is malformed")
	}
	s := &storage{dtype: torchTypes[kind.name]}
	if s.dtype != "" {
		var err error
		if s.size, err = (store.Tensor{Name: key, Dtype: s.dtype, Shape: []int{count}}).Size(); err != nil {
			return nil, err
		}
	}
	if all[key] == nil {
		all[key] = s
	}
	return all[key], nil
}

// readTorch reads what torch.save has written since PyTorch 1.6: a pickle, and a member for each storage.
func readTorch(r io.ReaderAt, archive *zip.Reader, folder string) (*store.File, error) {
	members := map[string]*zip.File{}
	for _, member := range archive.File {
		members[strings.TrimPrefix(member.Name, folder+"/")] = member
	}
	if members["constants.pkl"] != nil {
		return nil, errors.New("it is a TorchScript program; save the model's state_dict()")
	}
	var text, byteOrder bytes.Buffer
	for name, to := range map[string]*bytes.Buffer{"data.pkl": &text, "byteorder": &byteOrder} {
		if member := members[name]; member == nil {
			continue
		} else if member.UncompressedSize64 > maxPickle {
			return nil, errPickleTooLarge
		} else if err := copyMember(r, member)(to, 0, int64(member.UncompressedSize64)); err != nil {
			return nil, err
		}
	}
	all := storages{}
	root, _, err := unpickle(bufio.NewReader(&text), all.named)
	if err != nil {
		return nil, err
	}
	for key, s := range all {
		member := members["data/"+key]
		if member == nil || member.UncompressedSize64 < uint64(s.size) || isImplausible(member) {
			return nil, fmt.Errorf("the storage %q is missing or truncated", key)
		}
		s.copyRange, s.bigEndian = copyMember(r, member), byteOrder.String() == "big"
	}
	return tensorsOf(root)
}

// isImplausible reports whether a member claims more than its compressed bytes could give.
func isImplausible(member *zip.File) bool {
	const bestRatio = 1032
	return member.UncompressedSize64/bestRatio > member.CompressedSize64
}

// copyMember compares the member's checksum, unless it has none or a part can be had without the rest.
func copyMember(archive io.ReaderAt, member *zip.File) func(w io.Writer, start, n int64) error {
	return func(w io.Writer, start, n int64) error {
		if member.Method != zip.Store || member.CRC32 != 0 && uint64(n) == member.UncompressedSize64 {
			return copyOpened(w, member.Open, start, n)
		}
		offset, err := member.DataOffset()
		if err != nil {
			return err
		}
		return store.CopyN(w, io.NewSectionReader(archive, offset+start, n), n)
	}
}

// legacyMagic is the number in the first pickle of the format before PyTorch 1.6.
const legacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"

// readLegacyTorch reads five pickles, and then each storage after its count.
func readLegacyTorch(r io.ReaderAt, size int64) (*store.File, error) {
	const root, keys, countSize = 3, 4, 8
	var pickles [5]any
	var offset int64
	all, in := storages{}, bufio.NewReader(io.NewSectionReader(r, 0, size))
	for i := range pickles {
		value, length, err := unpickle(in, all.named)
		if err != nil {
			return nil, err
		}
		pickles[i], offset = value, offset+length
	}
	order, _ := pickles[keys].(*types.List)
	if order == nil || order.Len() != len(all) {
		return nil, errors.New("its list of storages is malformed")
	}
	for _, item := range *order {
		key, _ := item.(string)
		s, first := all[key], offset+countSize
		if s == nil || s.dtype == "" || s.copyRange != nil || s.size > size-first {
			return nil, fmt.Errorf("the storage %q is truncated, or of an unknown type", key)
		}
		s.copyRange = func(w io.Writer, start, n int64) error {
			return store.CopyN(w, io.NewSectionReader(r, first+start, n), n)
		}
		offset = first + s.size
	}
	return tensorsOf(pickles[root])
}

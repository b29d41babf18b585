package formats

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/nlpodyssey/gopickle/pickle"
)

// The limits of a pickle. A tensor takes about 100 bytes and 35 instructions.
const (
	maxPickle       = 16 << 20
	maxInstructions = 4 << 20
	maxNesting      = 64
)

// unpickle reads the next pickle of r. Its classes are data, so nothing in it can run.
func unpickle(r *bufio.Reader, storage func(id any) (any, error)) (value any, size int64, err error) {
	data, err := nextPickle(r)
	if err != nil {
		return nil, 0, err
	}
	defer func() {
		if problem := recover(); problem != nil { // gopickle panics on a list as a key, and the like
			err = fmt.Errorf("its pickle is malformed: %.200v", fmt.Sprint(problem))
		}
	}()
	unpickler := pickle.NewUnpickler(bytes.NewReader(data))
	unpickler.FindClass = func(module, name string) (any, error) { return &class{module + "." + name}, nil }
	unpickler.PersistentLoad = storage
	if value, err = unpickler.Load(); err != nil {
		return nil, 0, fmt.Errorf("its pickle is malformed: %.200s", err)
	}
	return value, int64(len(data)), nil
}

// The instructions of a pickle, by what follows them and by what they do to the nesting.
var (
	withBytes  = map[int]string{1: "Khq\x80\x82", 2: "M\x83", 4: "Jjr\x84", 8: "G"}
	withLength = map[int]string{1: "UC\x8a\x8c", 4: "TXB\x8b", 8: "\x8d\x8e\x96"}
	withLines  = map[int]string{1: "FILPSVgp", 2: "ci"}
)

const opening, closing, frame, stop = '(', "1deiltou\x90\x91", 0x95, '.'

type instruction struct{ bytes, lengthBytes, lines int }

var instructions = func() (table [256]instruction) {
	for op := range table {
		count := func(lists map[int]string) int {
			for n, list := range lists {
				if strings.IndexByte(list, byte(op)) >= 0 {
					return n
				}
			}
			return 0
		}
		table[op] = instruction{count(withBytes), count(withLength), count(withLines)}
	}
	return table
}()

var errPickleTooLarge = errors.New("its pickle is past the limit of 16 MiB or 4 million instructions")

// nextPickle checks the limits. Gopickle has none, and allocates whatever length a file claims.
func nextPickle(r *bufio.Reader) ([]byte, error) {
	p, depth := pickleCopy{r: r}, 0
	for range maxInstructions {
		op := byte(p.number(1))
		p.take(uint64(instructions[op].bytes))
		p.take(p.number(instructions[op].lengthBytes))
		for lines := instructions[op].lines; lines > 0 && p.err == nil; {
			if p.number(1) == '\n' {
				lines--
			}
		}
		switch {
		case op == frame:
			p.frameEnd = max(p.frameEnd, min(p.number(8), maxPickle)+uint64(p.data.Len()))
		case op == opening:
			depth++
		case strings.IndexByte(closing, op) >= 0:
			depth--
		}
		switch {
		case p.err != nil:
			return nil, p.err
		case depth > maxNesting:
			return nil, errTooDeep
		case op == stop && p.frameEnd > uint64(p.data.Len()):
			return nil, errors.New("its pickle is malformed: a frame goes past its end")
		case op == stop:
			return p.data.Bytes(), nil
		}
	}
	return nil, errPickleTooLarge
}

var errTooDeep = fmt.Errorf("it is nested past the limit of %d levels", maxNesting)

// pickleCopy keeps what it reads, and its first error.
type pickleCopy struct {
	r        *bufio.Reader
	data     bytes.Buffer
	frameEnd uint64
	err      error
}

func (p *pickleCopy) take(n uint64) []byte {
	start := p.data.Len()
	if n > uint64(maxPickle-start) && p.err == nil {
		p.err = errPickleTooLarge
	}
	for ; n > 0 && p.err == nil; n-- {
		next, err := p.r.ReadByte()
		if err != nil {
			p.err = fmt.Errorf("its pickle is truncated or unreadable: %w", err)
		}
		p.data.WriteByte(next)
	}
	return p.data.Bytes()[start:]
}

func (p *pickleCopy) number(size int) uint64 {
	var number [8]byte
	copy(number[:], p.take(uint64(size)))
	return binary.LittleEndian.Uint64(number[:])
}

// class is a name in Python. Calling it only notes the arguments.
type class struct{ name string }

func (c *class) Call(args ...any) (any, error)  { return &object{c.name, args}, nil }
func (c *class) PyNew(args ...any) (any, error) { return c.Call(args...) }

// object is the call that would make one. It drops whatever is put in it afterwards.
type object struct {
	class string
	args  []any
}

func (*object) PySetState(any) error { return nil }
func (*object) Set(_, _ any)         {}
func (*object) Append(any)           {}

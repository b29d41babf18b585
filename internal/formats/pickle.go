package formats

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

// This is our own reader of pickles. Go's libraries either have no limits and build Python's own
// classes in ways that lose tensors (gopickle), or lack the instructions for objects (ogórek).

// The limits of a pickle. A tensor takes about 100 bytes and 35 instructions.
const (
	maxPickle       = 16 << 20
	maxInstructions = 4 << 20
	maxNesting      = 64
)

var (
	errPickleTooLarge = errors.New("its pickle is past the limit of 16 MiB or 4 million instructions")
	errTooDeep        = fmt.Errorf("it is nested past the limit of %d levels", maxNesting)
)

// A value of a pickle is nil, a bool, an int, a float64, a string (for bytes too), a tuple, or one of these.
type (
	// class is a name in Python. Nothing is ever looked up by it, or run.
	class string
	// object is the call that would make one, and what is put in it afterwards. Lists and dicts are objects too.
	object struct {
		class class
		args  tuple
		items []any
		// entries holds keys and values in turn.
		entries []any
		state   any
	}
)

// unpickler reads pickles of the protocols 0 to 5. It keeps its first error.
type unpickler struct {
	in *bufio.Reader
	// persistent returns what an id stands for.
	persistent func(id any) (any, error)
	// offset counts the bytes that were read.
	offset int64
	err    error

	limit int64
	stack []any
	marks []int
	memo  map[int]any
}

func newUnpickler(r io.Reader, persistent func(id any) (any, error)) *unpickler {
	return &unpickler{in: bufio.NewReader(r), persistent: persistent}
}

// next reads one pickle, and returns nil after any error.
func (u *unpickler) next() any {
	u.limit, u.stack, u.marks, u.memo = u.offset+maxPickle, nil, nil, map[int]any{}
	for range maxInstructions {
		switch op := byte(u.number(1)); {
		case u.err != nil:
			return nil
		case op == '.':
			return u.pop()
		case !u.pushLiteral(op) && !u.fillContainer(op) && !u.makeObject(op) && !u.moveOnStack(op):
			u.malformed("it has the unknown instruction %#x", op)
		}
	}
	u.fail(errPickleTooLarge)
	return nil
}

func (u *unpickler) fail(err error) {
	if u.err == nil {
		u.err = err
	}
}

func (u *unpickler) malformed(format string, args ...any) {
	u.fail(fmt.Errorf("its pickle is malformed: "+format, args...))
}

// read fills data, unless there has been an error.
func (u *unpickler) read(data []byte) {
	if u.offset += int64(len(data)); u.offset > u.limit {
		u.fail(errPickleTooLarge)
	}
	for i := 0; i < len(data) && u.err == nil; i++ {
		var err error
		if data[i], err = u.in.ReadByte(); err != nil {
			u.fail(fmt.Errorf("its pickle is truncated or unreadable: %w", err))
		}
	}
}

func (u *unpickler) number(size int) uint64 {
	var data [8]byte
	u.read(data[:size])
	return binary.LittleEndian.Uint64(data[:])
}

// counted reads a length of the given size, and as many bytes.
func (u *unpickler) counted(size int) []byte {
	n := u.number(size)
	if n > maxPickle {
		u.fail(errPickleTooLarge)
		return nil
	}
	data := make([]byte, n)
	if u.read(data); u.err != nil {
		return nil
	}
	return data
}

func (u *unpickler) line() string {
	var text []byte
	for next := u.number(1); next != '\n' && u.err == nil; next = u.number(1) {
		text = append(text, byte(next))
	}
	return string(text)
}

func (u *unpickler) push(value any) { u.stack = append(u.stack, value) }

// popLast returns n values, which are nil after an error.
func (u *unpickler) popLast(n int) tuple {
	rest := len(u.stack) - n
	if rest < 0 || len(u.marks) > 0 && rest < u.marks[len(u.marks)-1] {
		u.malformed("it takes more than is on its stack")
		return make(tuple, n)
	}
	values := slices.Clone(u.stack[rest:])
	u.stack = u.stack[:rest]
	return values
}

func (u *unpickler) pop() any { return u.popLast(1)[0] }

func (u *unpickler) top() any {
	value := u.pop()
	u.push(value)
	return value
}

// popMarked returns the values after the latest mark.
func (u *unpickler) popMarked() tuple {
	if len(u.marks) == 0 {
		u.malformed("it lacks a mark")
		return nil
	}
	values := u.popLast(len(u.stack) - u.marks[len(u.marks)-1])
	u.marks = u.marks[:len(u.marks)-1]
	return values
}

// pushLiteral, like the three after it, reports whether op is one of its instructions.
func (u *unpickler) pushLiteral(op byte) bool {
	var value any
	switch op {
	case 'N': // NONE
	case 0x88, 0x89: // NEWTRUE, NEWFALSE
		value = op == 0x88
	case 'K': // BININT1
		value = int(u.number(1))
	case 'M': // BININT2
		value = int(u.number(2))
	case 'J': // BININT
		value = int(int32(u.number(4)))
	case 0x8a: // LONG1
		value = signed(u.counted(1))
	case 0x8b: // LONG4
		value = signed(u.counted(4))
	case 'I', 'L', 'F': // INT, LONG, FLOAT
		value = u.decimal(op == 'F')
	case 'G': // BINFLOAT
		var data [8]byte
		u.read(data[:])
		value = math.Float64frombits(binary.BigEndian.Uint64(data[:]))
	case 'U', 'C', 0x8c: // SHORT_BINSTRING, SHORT_BINBYTES, SHORT_BINUNICODE
		value = string(u.counted(1))
	case 'T', 'B', 'X': // BINSTRING, BINBYTES, BINUNICODE
		value = string(u.counted(4))
	case 0x8d, 0x8e, 0x96: // BINUNICODE8, BINBYTES8, BYTEARRAY8
		value = string(u.counted(8))
	case 'S': // STRING
		text := u.line()
		value = unescaped(text[min(1, len(text)):max(len(text)-1, min(1, len(text)))], false)
	case 'V': // UNICODE
		value = unescaped(u.line(), true)
	default:
		return false
	}
	u.push(value)
	return true
}

// signed reads a little-endian number. One that no int holds becomes a float64.
func signed(data []byte) any {
	slices.Reverse(data)
	n := new(big.Int).SetBytes(data)
	if len(data) > 0 && data[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(data))))
	}
	if n.BitLen() < strconv.IntSize {
		return int(n.Int64())
	}
	nearest, _ := n.Float64()
	return nearest
}

func (u *unpickler) decimal(isFloat bool) any {
	text := strings.TrimSuffix(u.line(), "L")
	if n, err := strconv.Atoi(text); err == nil && !isFloat {
		return n
	}
	x, err := strconv.ParseFloat(text, 64)
	if err != nil && !errors.Is(err, strconv.ErrRange) {
		u.malformed("%.40q is no number", text)
	}
	return x
}

// unescaped reads text of protocol 0, in which each byte of Unicode is a character.
func unescaped(text string, isUnicode bool) string {
	var plain []byte
	for text != "" {
		r, rest := rune(text[0]), text[1:]
		if r == '\\' {
			if escaped, _, after, err := strconv.UnquoteChar(text, '\''); err == nil {
				r, rest = escaped, after
			}
		}
		if text = rest; isUnicode {
			plain = append(plain, string(r)...)
		} else {
			plain = append(plain, byte(r))
		}
	}
	return string(plain)
}

func (u *unpickler) fillContainer(op byte) bool {
	switch op {
	case ')': // EMPTY_TUPLE
		u.push(tuple{})
	case 0x85, 0x86, 0x87: // TUPLE1 to TUPLE3
		u.push(u.popLast(int(op) - 0x84))
	case 't': // TUPLE
		u.push(u.popMarked())
	case ']', 0x8f: // EMPTY_LIST, EMPTY_SET
		u.push(&object{class: "list"})
	case 'l', 0x91: // LIST, FROZENSET
		u.push(&object{class: "list", items: u.popMarked()})
	case 'a': // APPEND
		u.addItems(u.popLast(1))
	case 'e', 0x90: // APPENDS, ADDITEMS
		u.addItems(u.popMarked())
	case '}': // EMPTY_DICT
		u.push(&object{class: "dict"})
	case 'd': // DICT
		entries := u.popMarked()
		u.push(&object{class: "dict"})
		u.addEntries(entries)
	case 's': // SETITEM
		u.addEntries(u.popLast(2))
	case 'u': // SETITEMS
		u.addEntries(u.popMarked())
	default:
		return false
	}
	return true
}

func (u *unpickler) topObject() *object {
	o, isObject := u.top().(*object)
	if !isObject {
		u.malformed("it fills what is no object")
		return &object{}
	}
	return o
}

func (u *unpickler) addItems(items tuple) {
	o := u.topObject()
	o.items = append(o.items, items...)
}

func (u *unpickler) addEntries(entries tuple) {
	if len(entries)%2 != 0 {
		u.malformed("a key has no value")
	}
	o := u.topObject()
	o.entries = append(o.entries, entries...)
}

func (u *unpickler) makeObject(op byte) bool {
	switch op {
	case 'c': // GLOBAL
		u.push(class(u.line() + "." + u.line()))
	case 0x93: // STACK_GLOBAL
		names := u.popLast(2)
		module, _ := names[0].(string)
		name, _ := names[1].(string)
		u.push(class(fmt.Sprintf("%.100s.%.100s", module, name)))
	case 'R', 0x81: // REDUCE, NEWOBJ
		parts := u.popLast(2)
		u.push(called(parts[0], parts[1]))
	case 0x92: // NEWOBJ_EX
		parts := u.popLast(3)
		u.push(called(parts[0], parts[1]))
	case 'i': // INST
		u.push(called(class(u.line()+"."+u.line()), u.popMarked()))
	case 'o': // OBJ
		parts := u.popMarked()
		u.push(called(at[any](parts, 0), parts[min(1, len(parts)):]))
	case 'b': // BUILD
		state := u.pop()
		if o, isObject := u.top().(*object); isObject {
			o.state = state
		}
	case 'P': // PERSID
		u.pushPersistent(u.line())
	case 'Q': // BINPERSID
		u.pushPersistent(u.pop())
	default:
		return false
	}
	return true
}

func called(function, args any) *object {
	o := &object{class: "a function"}
	o.args, _ = args.(tuple)
	if name, isClass := function.(class); isClass {
		o.class = name
	}
	return o
}

func (u *unpickler) pushPersistent(id any) {
	value, err := u.persistent(id)
	u.fail(err)
	u.push(value)
}

func (u *unpickler) moveOnStack(op byte) bool {
	switch op {
	case 0x80: // PROTO
		u.number(1)
	case 0x95: // FRAME
		u.number(8)
	case '(': // MARK
		if u.marks = append(u.marks, len(u.stack)); len(u.marks) > maxNesting {
			u.fail(errTooDeep)
		}
	case '0': // POP
		if len(u.marks) > 0 && u.marks[len(u.marks)-1] == len(u.stack) {
			u.popMarked()
		} else {
			u.pop()
		}
	case '1': // POP_MARK
		u.popMarked()
	case '2': // DUP
		u.push(u.top())
	case 0x94: // MEMOIZE
		u.memo[len(u.memo)] = u.top()
	case 'p', 'q', 'r': // PUT, BINPUT, LONG_BINPUT
		u.memo[u.memoKey(op)] = u.top()
	case 'g', 'h', 'j': // GET, BINGET, LONG_BINGET
		value, known := u.memo[u.memoKey(op)]
		if u.push(value); !known {
			u.malformed("it refers to what does not come before")
		}
	default:
		return false
	}
	return true
}

func (u *unpickler) memoKey(op byte) int {
	switch op {
	case 'q', 'h':
		return int(u.number(1))
	case 'r', 'j':
		return int(u.number(4))
	}
	key, _ := u.decimal(false).(int)
	return key
}

// at returns an item if it is there and of that type, and else the zero value.
func at[T any](items []any, i int) (item T) {
	if i < len(items) {
		item, _ = items[i].(T)
	}
	return item
}

// itemsOf returns those of a tuple, a list or a torch.Size.
func itemsOf(value any) (items []any, ok bool) {
	switch value := value.(type) {
	case tuple:
		return value, true
	case *object:
		if value.class == "torch.Size" {
			return at[tuple](value.args, 0), true
		}
		return value.items, value.class == "list"
	}
	return nil, false
}

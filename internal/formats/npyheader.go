package formats

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"reflect"
)

// The header is read here because the library for it, npyio, would raise gonum and bring a
// plotting library into the build list of every user of this module.

// maxNpyHeader is far more than any array of numbers needs.
const maxNpyHeader = 1 << 16

// npyHeader describes the array in a .npy file.
type npyHeader struct {
	descr       string
	columnMajor bool
	shape       []int
	// size is the number of bytes before the elements.
	size int64
}

var errNpyTruncated = errors.New("its header is truncated")

func readNpyHeader(r io.Reader) (npyHeader, error) {
	var start struct {
		Magic        [6]byte
		Major, Minor uint8
	}
	if binary.Read(r, binary.LittleEndian, &start) != nil {
		return npyHeader{}, errNpyTruncated
	}
	if string(start.Magic[:]) != "\x93NUMPY" || start.Major < 1 || start.Major > 3 {
		return npyHeader{}, errors.New("it is no .npy file of version 1, 2 or 3")
	}
	var length [4]byte
	lengthSize := len(length)
	if start.Major == 1 {
		lengthSize = 2
	}
	if _, err := io.ReadFull(r, length[:lengthSize]); err != nil {
		return npyHeader{}, errNpyTruncated
	}
	textSize := int64(binary.LittleEndian.Uint32(length[:]))
	size := int64(binary.Size(start)+lengthSize) + textSize
	if size > maxNpyHeader {
		return npyHeader{}, fmt.Errorf("its header claims %d bytes, past the limit of %d", size, maxNpyHeader)
	}
	text := make([]byte, textSize)
	if _, err := io.ReadFull(r, text); err != nil {
		return npyHeader{}, errNpyTruncated
	}
	return parseNpyHeader(string(text), size)
}

// parseNpyHeader takes a Python dict with three keys.
func parseNpyHeader(text string, size int64) (npyHeader, error) {
	value, err := parseLiteral(text)
	if err != nil {
		return npyHeader{}, fmt.Errorf("its header is malformed: %w", err)
	}
	fields, _ := value.(map[string]any)
	columnMajor, hasOrder := fields["fortran_order"].(bool)
	sides, hasShape := fields["shape"].(tuple)
	if side, ok := fields["shape"].(int); ok { // package tensor leaves out a vector's comma
		sides, hasShape = tuple{side}, true
	}
	if !hasOrder || !hasShape || fields["descr"] == nil {
		return npyHeader{}, errors.New("its header is malformed: it lacks a descr, a fortran_order or a shape")
	}
	header := npyHeader{descr: describe(fields["descr"]), columnMajor: columnMajor, size: size}
	for _, item := range sides {
		side, ok := item.(int)
		if !ok || side < 0 {
			return npyHeader{}, fmt.Errorf("its header is malformed: its shape has the side %v", item)
		}
		header.shape = append(header.shape, side)
	}
	return header, nil
}

// describe unwraps a type that comes with an empty shape of its own.
func describe(descr any) string {
	if pair, ok := descr.(tuple); ok && len(pair) == 2 && reflect.DeepEqual(pair[1], tuple{}) {
		return describe(pair[0])
	}
	return fmt.Sprint(descr)
}

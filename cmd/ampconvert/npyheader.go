package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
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

// A header is a Python dict with three keys, in any order and with any spacing.
var (
	npyDescr = regexp.MustCompile(`['"]descr['"]\s*:\s*(?:['"]([^'"]*)['"]|(\[.*\]))`)
	npyOrder = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)\s*[,}]`)
	npyShape = regexp.MustCompile(`['"]shape['"]\s*:\s*\(((?:\s*\d+L?\s*,)*(?:\s*\d+L?)?)\s*\)`)
)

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

func parseNpyHeader(text string, size int64) (npyHeader, error) {
	descr, order, shape := npyDescr.FindStringSubmatch(text), npyOrder.FindStringSubmatch(text), npyShape.FindStringSubmatch(text)
	if descr == nil || order == nil || shape == nil {
		return npyHeader{}, errors.New("its header is malformed")
	}
	header := npyHeader{descr: descr[1] + descr[2], columnMajor: order[1] == "True", size: size}
	for _, digits := range strings.FieldsFunc(shape[1], func(r rune) bool { return r < '0' || r > '9' }) {
		side, err := strconv.Atoi(digits)
		if err != nil {
			return npyHeader{}, fmt.Errorf("its shape (%s) overflows", shape[1])
		}
		header.shape = append(header.shape, side)
	}
	return header, nil
}

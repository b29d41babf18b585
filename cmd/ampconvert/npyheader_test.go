package main

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/tensor"
)

func npyOfVersion(major byte, text string) []byte {
	start := append([]byte("\x93NUMPY"), major, 0)
	if major == 1 {
		return append(binary.LittleEndian.AppendUint16(start, uint16(len(text))), text...)
	}
	return append(binary.LittleEndian.AppendUint32(start, uint32(len(text))), text...)
}

func TestNpyHeaders(t *testing.T) {
	for text, want := range map[string]npyHeader{
		`{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`: {descr: "<f4", shape: []int{2, 3}},
		`{"shape":(2,3),"fortran_order":True,"descr":">f8"}`:          {descr: ">f8", shape: []int{2, 3}, columnMajor: true},
		`{'descr': '|u1', 'fortran_order': False, 'shape': (7L,)}`:    {descr: "|u1", shape: []int{7}},
		`{'descr': '<f2', 'fortran_order': False, 'shape': ()}`:       {descr: "<f2"},
	} {
		for _, major := range []byte{1, 2, 3} {
			data := npyOfVersion(major, text)
			got, err := readNpyHeader(bytes.NewReader(data))
			require.NoError(t, err)
			want.size = int64(len(data))
			require.Equal(t, want, got)
		}
	}
	var written bytes.Buffer
	require.NoError(t, tensor.Ones(tensor.Float32, 4, 5).WriteNpy(&written))
	got, err := readNpyHeader(&written)
	require.NoError(t, err)
	require.Equal(t, []int{4, 5}, got.shape)
}

func TestBadNpyHeaders(t *testing.T) {
	const start = `{'descr': '<f4', 'fortran_order': False, 'shape': `
	for want, data := range map[string][]byte{
		"malformed":    npyOfVersion(1, start+`(2, -3)}`),
		"overflows":    npyOfVersion(1, start+`(99999999999999999999,)}`),
		"version 1, 2": npyOfVersion(4, start+`(2,)}`),
		"truncated":    npyOfVersion(1, start+`(2,)}`)[:20],
		"the limit":    npyOfVersion(2, string(make([]byte, maxNpyHeader))),
	} {
		_, err := readNpyHeader(bytes.NewReader(data))
		require.ErrorContains(t, err, want)
	}
}

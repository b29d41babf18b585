package formats

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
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

// tools/record_files.py has recorded what numpy makes of each header.
func TestHeadersMeanWhatTheyDoToNumpy(t *testing.T) {
	text, err := os.ReadFile("testdata/npy-headers.jsonl")
	require.NoError(t, err)
	taken := 0
	for _, line := range bytes.Split(bytes.TrimSpace(text), []byte("\n")) {
		var want struct {
			Header, Dtype, Data string
			Major               byte
			Shape               []int
		}
		require.NoError(t, json.Unmarshal(line, &want))
		data := npyOfVersion(want.Major, want.Header)
		if want.Dtype == "" {
			// We take a byte order before any name of a type, and numpy only before the short ones.
			header, err := readNpyHeader(bytes.NewReader(data))
			assert.True(t, err != nil || numpyType(header.descr) == "" || strings.ContainsAny(header.descr[:1], "<>|=") && len(header.descr) > 3, want.Header)
			continue
		}
		for i := range len(want.Data) / 2 {
			data = append(data, byte(i+1))
		}
		if part, err := read(data); assert.NoError(t, err, want.Header) {
			got, err := part.Tensors[0].Read()
			require.NoError(t, err)
			assert.Equal(t, fmt.Sprint(want.Dtype, want.Shape, want.Data), fmt.Sprint(part.Tensors[0].Dtype, part.Tensors[0].Shape, hex.EncodeToString(got)), want.Header)
			taken++
		}
	}
	require.Greater(t, taken, 200)
}

func TestTheArraysOfPackageTensor(t *testing.T) {
	for _, shape := range [][]int{{1}, {5}, {1, 5}, {5, 1}, {2, 3, 4}} {
		var written bytes.Buffer
		require.NoError(t, tensor.Ones(tensor.Float64, shape...).WriteNpy(&written))
		part, err := read(written.Bytes())
		require.NoError(t, err)
		require.Equal(t, shape, part.Tensors[0].Shape)
	}
}

package fashion

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLoadsPlainFilesLikeGzippedOnes(t *testing.T) {
	train, test, err := Load("")
	require.NoError(t, err)
	require.Equal(t, []int{4000, 1000}, []int{train.Len(), test.Len()})

	dir := t.TempDir()
	_, _, err = Load(dir)
	require.ErrorContains(t, err, "train-images-idx3-ubyte")
	entries, err := embedded.ReadDir("data")
	require.NoError(t, err)
	for _, entry := range entries {
		zipped, err := embedded.ReadFile("data/" + entry.Name())
		require.NoError(t, err)
		r, err := gzip.NewReader(bytes.NewReader(zipped))
		require.NoError(t, err)
		plain, err := io.ReadAll(r)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, strings.TrimSuffix(entry.Name(), ".gz")), plain, 0o600))
	}
	plain, _, err := Load(dir)
	require.NoError(t, err)
	require.Equal(t, train, plain)

	labels := filepath.Join(dir, "t10k-labels-idx1-ubyte")
	for size, want := range []string{100: "unexpected EOF", 3: "not an IDX file"} {
		if want != "" {
			require.NoError(t, os.WriteFile(labels, append([]byte{0, 0, 8, 1, 0, 0, 3, 232}, make([]byte, 100)...)[:size], 0o600))
			_, _, err = Load(dir)
			require.ErrorContains(t, err, want)
		}
	}
}

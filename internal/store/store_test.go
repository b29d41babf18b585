package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func withHeader(header string, data int) []byte {
	return append(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), make([]byte, data)...)
}

const two = `"dtype":"F32","shape":[2],"data_offsets"`

var refused = map[string][]byte{
	"ends before its header": {1, 2},
	"ends inside its header": withHeader(`{"a":{}}`, 0)[:10],
	"100 MB":                 binary.LittleEndian.AppendUint64(nil, MaxHeader+1),
	"no JSON object":         withHeader(`[]`, 0),
	`ends inside tensor "a"`: withHeader(`{"a":{`+two+`:[0,8]}}`, 7),
	`"b" overlaps`:           withHeader(`{"a":{`+two+`:[0,8]},"b":{`+two+`:[4,12]}}`, 12),
	"a gap":                  withHeader(`{"a":{`+two+`:[4,12]}}`, 12),
	"needs 8 bytes":          withHeader(`{"a":{`+two+`:[0,4]}}`, 4),
	"1 bytes follow":         withHeader(`{"a":{`+two+`:[0,8]}}`, 9),
	"comes twice":            withHeader(`{"a":{`+two+`:[0,8]},"a":{`+two+`:[8,16]}}`, 16),
	"two offsets":            withHeader(`{"a":{`+two+`:[0]}}`, 8),
	"overflows":              withHeader(`{"a":{"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,0]}}`, 0),
	"unknown dtype":          withHeader(`{"a":{"dtype":"F31","shape":[],"data_offsets":[0,4]}}`, 4),
}

func parse(data []byte) (*File, error) {
	return ReadSafetensors(bytes.NewReader(data), int64(len(data)))
}

func TestMalformedFilesAreRefused(t *testing.T) {
	for want, data := range refused {
		_, err := parse(data)
		require.ErrorContains(t, err, want)
	}
}

// Whatever is accepted must survive being written and read again.
func FuzzSafetensors(f *testing.F) {
	f.Add(withHeader(`{"__metadata__":{"k":"v"},"a":{`+two+`:[1,9]},"b":{"dtype":"U8","shape":[],"data_offsets":[0,1]}}`, 9))
	for _, data := range refused {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := parse(data)
		if err != nil {
			return
		}
		var written bytes.Buffer
		require.NoError(t, file.WriteSafetensors(&written))
		again, err := parse(written.Bytes())
		require.NoError(t, err)
		want, err := file.checksum()
		require.NoError(t, err)
		got, err := again.checksum()
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

func TestReplaceKeepsTheOldFileUntilTheNewOneIsWhole(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, Replace(path, Bytes([]byte("old"))))
	requireOld := func() {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Equal(t, "old", string(data))
	}
	full := errors.New("no space left on device")
	require.ErrorIs(t, Replace(path, func(w io.Writer) error {
		require.NoError(t, Bytes(make([]byte, 1<<20))(w))
		requireOld() // which is what a killed process would leave
		return full
	}), full)
	requireOld()
	entries, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	require.Len(t, entries, 1)
}

func TestNewerVersionIsNamed(t *testing.T) {
	file := &File{}
	require.NoError(t, file.Seal(Model, 1))
	file.Metadata[versionKey] = "4"
	require.ErrorContains(t, file.Verify(), "format version 4")
}

func TestARefusedRenameIsTriedAgainAndLosesNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	var drafts Drafts
	defer drafts.Discard()
	require.NoError(t, drafts.Write(path, Bytes([]byte("new"))))
	require.NoError(t, drafts.Write(path, Bytes([]byte("newer"))))
	refusals := 3
	whileOpen := func(from, to string) error {
		if refusals--; refusals >= 0 {
			return os.ErrPermission
		}
		return os.Rename(from, to)
	}
	kept := strings.TrimSuffix(drafts.waiting[0].temporary, ".tmp") + ".kept"
	require.ErrorContains(t, drafts.waiting[0].rename(whileOpen, 0), "kept as "+kept)
	require.NoError(t, drafts.waiting[1].rename(whileOpen, time.Second))
	require.FileExists(t, path)
	drafts.Discard()
	require.NoError(t, Replace(path, Bytes(nil)))
	require.FileExists(t, kept)
}

func TestASaveSweepsUpAfterKilledOnesButNotAfterLiveOnes(t *testing.T) {
	folder := t.TempDir()
	var live Drafts
	require.NoError(t, live.Write(filepath.Join(folder, "live"), Bytes(nil)))
	for range 12 {
		var killed Drafts
		require.NoError(t, killed.Write(filepath.Join(folder, "killed"), Bytes(nil)))
		require.NoError(t, killed.claims[folder].lock.Close()) // as the end of its process would
	}
	require.NoError(t, os.WriteFile(filepath.Join(folder, ".amp-0123456789.tmp"), nil, 0o600))
	require.NoError(t, Replace(filepath.Join(folder, "clean"), Bytes(nil)))
	require.NoError(t, live.Commit())
	live.Discard()
	left, err := filepath.Glob(filepath.Join(folder, "*"))
	require.NoError(t, err)
	require.Equal(t, []string{filepath.Join(folder, "clean"), filepath.Join(folder, "live")}, left)
}

func TestALinkIsFollowedUnlessItsFileIsReadOnly(t *testing.T) {
	for mode, want := range map[os.FileMode]string{0o644: "new", 0o444: "old"} {
		blob, link := filepath.Join(t.TempDir(), "blob"), filepath.Join(t.TempDir(), "link")
		require.NoError(t, os.WriteFile(blob, []byte("old"), mode))
		if os.Symlink(blob, link) != nil {
			t.Skip("this user may not make links")
		}
		require.NoError(t, Replace(link, Bytes([]byte("new"))))
		for path, want := range map[string]string{blob: want, link: "new"} {
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			require.Equal(t, want, string(data))
		}
	}
}

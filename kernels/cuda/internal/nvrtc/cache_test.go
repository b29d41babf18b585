package nvrtc

import (
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// echoing returns a compiler whose image is its source, and which counts its compilations.
func echoing(minor int32, count *atomic.Int32) *Compiler {
	var sources sync.Map
	sourceOf := func(p program) string {
		source, _ := sources.Load(p)
		return source.(string)
	}
	return &Compiler{
		Version: func(_, out *int32) int32 { *out = minor; return 0 },
		Create: func(p *program, source, _ string, _ int32, _, _ uintptr) int32 {
			*p = program(count.Add(1))
			sources.Store(*p, source)
			return 0
		},
		Run:       func(program, int32, **byte) int32 { return 0 },
		Destroy:   func(*program) int32 { return 0 },
		CubinSize: func(p program, size *uintptr) int32 { *size = uintptr(len(sourceOf(p))); return 0 },
		Cubin:     func(p program, data *byte) int32 { copy(unsafe.Slice(data, len(sourceOf(p))), sourceOf(p)); return 0 },
	}
}

// compilations returns how many a new process would make of a source.
func compilations(t *testing.T, folder, source, target string, minor int32) int {
	var count atomic.Int32
	image, err := (&Cache{Folder: folder, Limit: 1000}).Compile(echoing(minor, &count), source, target)
	assert.NoError(t, err)
	assert.Equal(t, source, string(image))
	return int(count.Load())
}

func TestOnlyTheSameCompilationIsTakenFromTheCache(t *testing.T) {
	folder := filepath.Join(t.TempDir(), "new")
	for _, want := range []int{1, 0} {
		require.Equal(t, want, compilations(t, folder, "one", "sm_90", 0))
		require.Equal(t, want, compilations(t, folder, "two", "sm_90", 0))
		require.Equal(t, want, compilations(t, folder, "one", "sm_80", 0))
		require.Equal(t, want, compilations(t, folder, "one", "sm_90", 1))
	}
}

func TestADamagedOrMissingCacheOnlyCostsACompilation(t *testing.T) {
	folder := t.TempDir()
	compilations(t, folder, "source", "sm_90", 0)
	paths, err := filepath.Glob(filepath.Join(folder, "*"))
	require.NoError(t, err)
	whole, err := os.ReadFile(paths[0])
	require.NoError(t, err)
	for _, damaged := range [][]byte{nil, whole[:len(whole)-1], append(whole[:len(whole)-1:len(whole)-1], '!')} {
		require.NoError(t, os.WriteFile(paths[0], damaged, 0o600))
		require.Equal(t, 1, compilations(t, folder, "source", "sm_90", 0))
		require.Zero(t, compilations(t, folder, "source", "sm_90", 0))
	}
	require.Equal(t, 1, compilations(t, paths[0], "source", "sm_90", 0), "a file is no folder")
	t.Setenv("AMP_CUDA_CACHE", "off")
	require.Empty(t, UsersCache().Folder)
}

func TestCachesShareAFolderAndKeepToTheirLimit(t *testing.T) {
	folder := t.TempDir()
	notes := filepath.Join(folder, "my.kernel")
	require.NoError(t, os.WriteFile(notes, make([]byte, 5000), 0o600))
	var processes sync.WaitGroup
	for range 4 {
		processes.Add(1)
		go func() {
			defer processes.Done()
			for size := 60; size < 90; size++ {
				compilations(t, folder, string(make([]byte, size)), "sm_90", 0)
			}
		}()
	}
	processes.Wait()
	compilations(t, folder, "last", "sm_90", 0)
	entries, err := os.ReadDir(folder)
	require.NoError(t, err)
	require.LessOrEqual(t, len(entries), 1000/(32+60)+2)
	require.FileExists(t, notes)
}

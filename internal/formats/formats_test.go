package formats

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
)

func read(data []byte) (Part, error) { return Read(bytes.NewReader(data), int64(len(data)), "file") }

func contents(t *testing.T, file *store.File) map[string]any {
	all := map[string]any{}
	for _, x := range file.Tensors {
		data, err := x.Read()
		require.NoError(t, err)
		all[x.Name] = []any{x.Dtype, x.Shape, string(data)}
	}
	return all
}

func open(t *testing.T, path string) *Source {
	source, err := Open(path)
	require.NoError(t, err)
	t.Cleanup(source.Close)
	return source
}

func TestViewsAndDtypesOfPyTorch(t *testing.T) {
	want := contents(t, open(t, "testdata/views.safetensors").File)
	require.Equal(t, want, contents(t, open(t, "testdata/views-protocol5.pt").File))
	source := open(t, "testdata/views.pt")
	require.Equal(t, want, contents(t, source.File))
	require.Equal(t, []string{`left out, as no tensors: "epoch", "hook" (__builtin__.print)`}, source.LeftOut)
	_, err := Open("testdata/module.pt")
	require.ErrorContains(t, err, "save the model's state_dict()")
}

// archived returns PyTorch's file for a pickle, with one storage of four floats.
func archived(t testing.TB, pickle string) []byte {
	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	for name, text := range map[string]string{"a/data.pkl": pickle, "a/data/0": "0123456789abcdef"} {
		w, err := archive.CreateHeader(&zip.FileHeader{Name: name})
		require.NoError(t, err)
		require.NoError(t, store.Bytes([]byte(text))(w))
	}
	require.NoError(t, archive.Close())
	return data.Bytes()
}

// pickledTensor is in the first protocol, which is text.
func pickledTensor(count, offset, side, stride string) string {
	return "ctorch._utils\n_rebuild_tensor_v2\n((Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nI" + count + "\ntQI" + offset + "\n(I" + side + "\nt(I" + stride + "\ntNNtR."
}

func allocatedBy(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestClaimsPastTheLimitsAllocateLittle(t *testing.T) {
	_, err := read(archived(t, pickledTensor("4", "1", "2", "2")))
	require.NoError(t, err)
	for _, c := range []struct {
		want string
		data []byte
	}{
		{"16 MiB", archived(t, "X\xff\xff\xff\x7f")},
		{"16 MiB", archived(t, "\x8e\xff\xff\xff\xff\xff\xff\xff\x7f")},
		{"truncated", archived(t, "X\x00\x00\xf0\x00")},
		{"no tensors", archived(t, "\x95\x00\x00\x00\x00\x10\x00\x00\x00N.")},
		{"64 levels", archived(t, strings.Repeat("(", 1000))},
		{"64 levels", archived(t, "N"+strings.Repeat("\x85", 1000)+".")},
		{"no tensors", archived(t, "]q\x00h\x00a.")},
		{"16 MiB", archived(t, ")"+strings.Repeat("2\x86", 60)+".")},
		{"malformed", archived(t, "\xff.")},
		{"missing or truncated", archived(t, pickledTensor("1000000000000", "0", "1", "1"))},
		{"does not fit", archived(t, pickledTensor("4", "2", "2", "2"))},
		{"does not fit", archived(t, pickledTensor("4", "0", "1000000000000", "0"))},
		{"does not fit", archived(t, pickledTensor("4", "0", "5", "4611686018427387904"))},
		{"malformed", archived(t, pickledTensor("4", "3", "2", "-1"))},
		{"64 levels", npyOfVersion(1, strings.Repeat("(", 60000))},
		{"truncated", npyOfVersion(1, "{'descr':'<f4','fortran_order':True,'shape':(1000000000000,)}")},
		{"Git LFS", []byte("version https://git-lfs.github.com/spec/v1\n")},
	} {
		require.Less(t, allocatedBy(func() { _, err = read(c.data) }), uint64(24<<20), c.want)
		require.ErrorContains(t, err, c.want)
	}
}

func TestFolders(t *testing.T) {
	const first, second, index = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors", "model.safetensors.index.json"
	for want, change := range map[string]func() error{
		"": func() error { return os.Remove(index) },
		" ": func() error {
			return os.WriteFile(index, []byte("\ufeff\r\n{\"weight_map\": {\"fc.bias\": \""+second+"\", \"fc.weight\": \""+first+"\"}}"), 0o600)
		},
		second:           func() error { return os.Remove(second) },
		"1 of 2 shards":  func() error { return errors.Join(os.Remove(index), os.Remove(second)) },
		"several models": func() error { return errors.Join(os.Remove(index), os.Rename(second, "other.safetensors")) },
		"is in both":     func() error { return errors.Join(os.Remove(second), os.Link(first, second)) },
		`"w" is not in`:  func() error { return os.WriteFile(index, []byte(`{"weight_map": {"w": "`+first+`"}}`), 0o600) },
		"not within":     func() error { return os.WriteFile(index, []byte(`{"weight_map": {"w": "../w"}}`), 0o600) },
		"no weight_map":  func() error { return os.WriteFile(index, []byte(`{}`), 0o600) },
	} {
		t.Run(want, func(t *testing.T) {
			whole, folder := contents(t, open(t, "../../casting/testdata/resnet/model.safetensors").File), t.TempDir()
			require.NoError(t, os.CopyFS(folder, os.DirFS("../../casting/testdata/resnet/shards")))
			chdir(t, folder)
			require.NoError(t, change())
			if strings.TrimSpace(want) == "" {
				require.Equal(t, whole, contents(t, open(t, ".").File))
				return
			}
			_, err := Open(".")
			require.ErrorContains(t, err, want)
		})
	}
}

// requireSound checks that a file which is accepted gives each tensor its bytes, or an error.
func requireSound(t *testing.T, data []byte) {
	part, err := read(data)
	if err != nil {
		return
	}
	for _, x := range part.Tensors {
		size, err := x.Size()
		require.NoError(t, err)
		var written counter
		if size < 1<<24 && x.WriteTo(&written) == nil {
			require.EqualValues(t, size, written)
		}
	}
}

type counter int64

func (c *counter) Write(data []byte) (int, error) {
	*c += counter(len(data))
	return len(data), nil
}

func FuzzFiles(f *testing.F) {
	paths := []string{"testdata/views.pt", "testdata/text.npz", "../../casting/testdata/llama/legacy.bin"}
	for _, name := range pickles {
		paths = append(paths, "testdata/pickles/"+name+".pt")
	}
	for _, path := range paths {
		data, err := os.ReadFile(filepath.FromSlash(path))
		require.NoError(f, err)
		f.Add(data)
	}
	f.Fuzz(requireSound)
}

// A zip file's checksums would stop nearly all of FuzzFiles before the pickle.
func FuzzPickle(f *testing.F) {
	f.Add("(dVw\n" + strings.TrimSuffix(pickledTensor("4", "1", "2", "2"), ".") + "s.")
	f.Add("\x80\x04ccollections\nOrderedDict\n)Rq\x00(\x8c\x01a]K\x01a\x8c\x01bh\x00u}b.")
	f.Fuzz(func(t *testing.T, pickle string) { requireSound(t, archived(t, pickle)) })
}

func FuzzNpyHeader(f *testing.F) {
	f.Add(`{u'descr': ('\x3e' "f4", ()), 'fortran_order': True, 'shape': (0x2, 3L), } # a`)
	f.Fuzz(func(t *testing.T, header string) {
		requireSound(t, append(npyOfVersion(2, header), make([]byte, 24)...))
	})
}

func FuzzIndex(f *testing.F) {
	f.Add(`{"metadata": {"total_size": 1}, "weight_map": {"w": "a/b"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		if index, _ := parseIndex(strings.NewReader(text)); index != nil {
			for _, shard := range index.Shards {
				require.False(t, strings.HasPrefix(filepath.Clean(shard), "../") || filepath.IsAbs(shard))
			}
		}
	})
}

// chdir changes the working folder until the test ends.
func chdir(t *testing.T, folder string) {
	before, err := os.Getwd()
	require.NoError(t, err)
	require.NoError(t, os.Chdir(folder))
	t.Cleanup(func() { require.NoError(t, os.Chdir(before)) })
}

// The files come from tools/record_pickles.py.
func TestRarerFilesOfPyTorch(t *testing.T) {
	for _, name := range pickles {
		source := open(t, "testdata/pickles/"+name+".pt")
		require.Equal(t, contents(t, open(t, "testdata/pickles/"+name+".safetensors").File), contents(t, source.File), name)
		if name == "keys" {
			require.Equal(t, []string{`left out, as no tensors: "best", "epoch"`}, source.LeftOut)
		} else {
			require.Empty(t, source.LeftOut, name)
		}
	}
}

var pickles = []string{"python2", "protocol1", "tar", "kinds", "sparse", "quantised", "nested", "keys"}

func TestALongListOfLossesIsOneWarning(t *testing.T) {
	losses := strings.Repeat("("+strings.Repeat("G\x3f\xf0\x00\x00\x00\x00\x00\x00", 1000)+"e", 250)
	part, err := read(archived(t, "(dVw\n"+strings.TrimSuffix(pickledTensor("4", "1", "2", "2"), ".")+"sVlosses\n]"+losses+"s."))
	require.NoError(t, err)
	require.Len(t, part.Tensors, 1)
	require.Equal(t, []string{`left out, as no tensors: "losses"`}, part.LeftOut)
}

func TestManyShardsAreNotAllOpen(t *testing.T) {
	const count = 2 * mostOpen
	folder, want := t.TempDir(), map[string]any{}
	save := func(i int) {
		var data bytes.Buffer
		x := store.Tensor{Name: fmt.Sprint("w", i), Dtype: "U8", Shape: []int{1}, WriteTo: store.Bytes([]byte{byte(i)})}
		want[x.Name] = []any{x.Dtype, x.Shape, string([]byte{byte(i)})}
		require.NoError(t, (&store.File{Tensors: []store.Tensor{x}}).WriteSafetensors(&data))
		require.NoError(t, os.WriteFile(filepath.Join(folder, "new"), data.Bytes(), 0o600))
		require.NoError(t, os.Rename(filepath.Join(folder, "new"), filepath.Join(folder, fmt.Sprintf("M-%03d-of-%d.SAFETENSORS", i, count))))
	}
	for i := range count {
		save(i)
	}
	source := open(t, folder)
	require.Equal(t, want, contents(t, source.File))
	require.Len(t, source.files.latest, mostOpen)
	save(0)
	_, err := source.Tensors[0].Read()
	require.ErrorContains(t, err, "has been replaced")
}

func TestAnIndexAsPeopleSaveIt(t *testing.T) {
	folder := t.TempDir()
	require.NoError(t, os.CopyFS(folder, os.DirFS("../../casting/testdata/resnet/shards")))
	want, clean := contents(t, open(t, folder).File), filepath.Join(folder, "model.safetensors.index.json")
	text, err := os.ReadFile(clean)
	require.NoError(t, err)
	require.NoError(t, os.Remove(clean))
	text = bytes.ReplaceAll(append(bytes.Repeat([]byte("\n"), 100), text...), []byte("\n"), []byte("\r\n"))
	path := filepath.Join(folder, "MODEL.SAFETENSORS.INDEX.JSON")
	for _, encoding := range []encoding.Encoding{unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)} {
		encoded, err := encoding.NewEncoder().Bytes(text)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, encoded, 0o600))
		require.Equal(t, want, contents(t, open(t, path).File))
		require.Equal(t, path, open(t, folder).Index.Path)
	}
	require.NoError(t, os.Truncate(path, maxIndex+1))
	require.Less(t, allocatedBy(func() { _, err = Open(path) }), uint64(1<<20))
	require.ErrorContains(t, err, "64 MiB")
}

func TestAViewWithGapsReadsLittleElse(t *testing.T) {
	const rows, width = 300, 3000
	data, total := make([]byte, rows*width*2), 0
	for i := range data {
		data[i] = byte(i * i >> 3)
	}
	s := &storage{unit: 2, size: int64(len(data)), block: &block{copyRange: func(w io.Writer, start, n int64) error {
		total += int(n)
		return store.Bytes(data[start:][:n])(w)
	}}}
	layout := mem.Layout{Offset: 7, Shape: []int{5, 1, rows}, Strides: []int{2, 1 << 20, width}}
	x, err := s.view(store.Tensor{Dtype: "I16", Shape: layout.Shape}, layout)
	require.NoError(t, err)
	got, err := x.Read()
	require.NoError(t, err)
	for i := range layout.Count() {
		require.Equal(t, data[2*layout.At(i):][:2], got[2*i:][:2])
	}
	require.Less(t, total, 2*len(got))
}

func TestOnlyTheSameViewIsATie(t *testing.T) {
	entry := func(name, offset string) string {
		return "V" + name + "\n" + strings.TrimSuffix(pickledTensor("4", offset, "2", "1"), ".") + "s"
	}
	part, err := read(archived(t, "(d"+entry("a", "0")+entry("b", "2")+entry("c", "0")+"."))
	require.NoError(t, err)
	require.Equal(t, map[string][]string{"a": {"c"}, "c": {"a"}}, part.Ties())
}

func TestANumberThatScalesAWeightIsATensor(t *testing.T) {
	start := "(dVl.weight\n" + strings.Replace(strings.TrimSuffix(pickledTensor("4", "0", "2", "1"), "."), "Float", "Char", 1) + "sVloss_scale\nF8\nsVl.weight_scale\n"
	part, err := read(archived(t, start+"F0.5\ns."))
	require.NoError(t, err)
	require.Equal(t, []string{`left out, as no tensors: "loss_scale"`}, part.LeftOut)
	require.NoError(t, part.ApplyScales(nil, func(_, _ string) bool { return false }))
	numbers, err := part.Tensors[0].Numbers()
	require.NoError(t, err)
	require.Equal(t, []float64{'0' / 2.0, '1' / 2.0}, numbers)
	_, err = read(archived(t, start+"]s."))
	require.ErrorContains(t, err, "seems to scale")
}

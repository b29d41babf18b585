package formats

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/nlpodyssey/gopickle/types"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
)

// torchTypes holds the names of PyTorch's storages and dtypes.
var torchTypes = map[string]string{
	"torch.FloatStorage": "F32", "torch.DoubleStorage": "F64", "torch.HalfStorage": "F16", "torch.BFloat16Storage": "BF16",
	"torch.LongStorage": "I64", "torch.IntStorage": "I32", "torch.ShortStorage": "I16", "torch.CharStorage": "I8",
	"torch.ByteStorage": "U8", "torch.BoolStorage": "BOOL", "torch.ComplexFloatStorage": "C64", "torch.storage.UntypedStorage": "U8",
	"torch.float8_e4m3fn": "F8_E4M3", "torch.float8_e5m2": "F8_E5M2", "torch.float8_e8m0fnu": "F8_E8M0",
	"torch.float8_e4m3fnuz": "F8_E4M3FNUZ", "torch.float8_e5m2fnuz": "F8_E5M2FNUZ",
	"torch.uint16": "U16", "torch.uint32": "U32", "torch.uint64": "U64",
}

// storage is the memory that tensors are views of.
type storage struct {
	// dtype is empty if safetensors has none like it.
	dtype     string
	size      int64
	bigEndian bool
	// copyRange writes some of its bytes.
	copyRange func(w io.Writer, start, n int64) error
}

// stateDict gathers the tensors in nested dicts and lists, and joins their keys with dots.
type stateDict struct {
	store.File
	// spent bounds the work, since a small pickle can hold the same list any number of times.
	spent int
}

func tensorsOf(root any) (*store.File, error) {
	var s stateDict
	if err := s.add("", root, 0); err != nil {
		return nil, err
	}
	if len(s.Tensors) == 0 && s.LeftOut != nil {
		return nil, fmt.Errorf("it holds no tensors that can be read without running its code, so save the model's state_dict(): %s", s.LeftOut[0])
	}
	return &s.File, nil
}

func (s *stateDict) add(name string, value any, depth int) (err error) {
	const entrySize = 64
	if s.spent += entrySize + len(name); s.spent > maxPickle {
		return errors.New("its entries and their names are past the limit of 16 MiB")
	} else if depth > maxNesting {
		return errTooDeep
	}
	add := func(key, item any) {
		if err == nil {
			err = s.add(joinKey(name, key), item, depth+1)
		}
	}
	switch value := value.(type) {
	case *types.OrderedDict:
		for at := value.List.Front(); at != nil; at = at.Next() {
			entry := at.Value.(*types.OrderedDictEntry)
			add(entry.Key, entry.Value)
		}
	case *types.Dict:
		for _, entry := range *value {
			add(entry.Key, entry.Value)
		}
	case *types.List:
		for i, item := range *value {
			add(i, item)
		}
	case *types.Tuple:
		for i, item := range *value {
			add(i, item)
		}
	case *object:
		return s.addObject(name, value, depth)
	default:
		s.leaveOut(name, "no tensor")
	}
	return err
}

func joinKey(name string, key any) string {
	text, _ := key.(string)
	if number, ok := key.(int); ok {
		text = strconv.Itoa(number)
	}
	if name == "" {
		return text
	}
	return name + "." + text
}

func (s *stateDict) leaveOut(name, what string) {
	s.LeftOut = append(s.LeftOut, fmt.Sprintf("%q is left out, since it is %.100s", name, what))
}

func (s *stateDict) addObject(name string, o *object, depth int) error {
	maker, _ := strings.CutPrefix(o.class, "torch._utils._rebuild_")
	switch {
	case strings.HasPrefix(maker, "parameter") && len(o.args) > 0:
		return s.add(name, o.args[0], depth+1)
	case maker == "tensor_v2" && len(o.args) >= 6:
		return s.addTensor(cmp.Or(name, "0"), o.args, nil, o.args[6:])
	case maker == "tensor_v3" && len(o.args) >= 7:
		return s.addTensor(cmp.Or(name, "0"), o.args, o.args[6], o.args[7:])
	}
	s.leaveOut(name, "made by "+o.class)
	return nil
}

// addTensor takes a storage, an offset, a shape and strides. Flags would negate or conjugate the elements.
func (s *stateDict) addTensor(name string, args []any, dtype any, flags []any) error {
	from, isStorage := args[0].(*storage)
	offset, isInt := args[1].(int)
	layout := mem.Layout{Offset: offset, Shape: naturals(args[2]), Strides: naturals(args[3])}
	if !isStorage || !isInt || offset < 0 || layout.Shape == nil || len(layout.Strides) != len(layout.Shape) {
		return fmt.Errorf("tensor %q is malformed", name)
	}
	t := store.Tensor{Name: name, Dtype: from.dtype, Shape: layout.Shape}
	if named, ok := dtype.(*class); ok {
		t.Dtype = torchTypes[named.name]
	}
	if t.Dtype == "" || len(flags) > 0 {
		s.leaveOut(name, "of a type that safetensors lacks")
		return nil
	}
	t, err := from.view(t, layout)
	s.Tensors = append(s.Tensors, t)
	return err
}

// naturals returns nil unless value is a short tuple of numbers from 0 up.
func naturals(value any) []int {
	tuple, ok := value.(*types.Tuple)
	if !ok || tuple.Len() > maxNesting {
		return nil
	}
	all := make([]int, tuple.Len())
	for i, item := range *tuple {
		if all[i], ok = item.(int); !ok || all[i] < 0 {
			return nil
		}
	}
	return all
}

// view gives t the elements that a layout picks.
func (s *storage) view(t store.Tensor, layout mem.Layout) (store.Tensor, error) {
	size, err := t.Size()
	if t.WriteTo = store.Bytes(nil); err != nil || slices.Contains(t.Shape, 0) {
		return t, err
	}
	unit := size / int64(layout.Count())
	reach := float64(layout.Offset) // an integer could overflow
	for i, side := range layout.Shape {
		reach += float64(side-1) * float64(layout.Strides[i])
	}
	// Strides of 0 could make a small file stand for a vast tensor.
	const mostRepeated = 16 << 20
	if reach >= float64(s.size/unit) || size > max(s.size, mostRepeated) {
		return t, fmt.Errorf("tensor %q, of shape %v, does not fit the %d bytes of its storage", t.Name, t.Shape, s.size)
	}
	start := int64(layout.Offset) * unit
	layout.Offset = 0
	t.WriteTo = func(w io.Writer) error { return s.copyRange(w, start, int64(layout.End())*unit) }
	return inOrder(t, layout, s.bigEndian), nil
}

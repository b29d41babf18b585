package formats

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"

	"github.com/ampgorgonia/amp/internal/store"
)

// tarReader reads PyTorch's first format: an archive of the storages, the tensors, and a pickle that names them by keys.
type tarReader struct {
	members map[string]*io.SectionReader
	// byKey holds storages and tensors.
	byKey map[string]any
}

func readTorchTar(r io.ReaderAt, size int64) (*store.File, error) {
	t := tarReader{byKey: map[string]any{}}
	var err error
	if t.members, err = membersOf(io.NewSectionReader(r, 0, size)); err != nil {
		return nil, fmt.Errorf("the tar file is truncated or malformed: %w", err)
	}
	if t.members["storages"] == nil || t.members["tensors"] == nil || t.members["pickle"] == nil {
		return nil, errors.New("it is a tar file, but not PyTorch's; unpack it")
	}
	if err := errors.Join(t.readStorages(), t.readTensors()); err != nil {
		return nil, err
	}
	u := newUnpickler(t.members["pickle"], t.named)
	root := u.next()
	if u.err != nil {
		return nil, u.err
	}
	return tensorsOf(root)
}

func membersOf(file *io.SectionReader) (map[string]*io.SectionReader, error) {
	members, archive := map[string]*io.SectionReader{}, tar.NewReader(file)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return members, nil
		} else if err != nil {
			return nil, err
		}
		start, _ := file.Seek(0, io.SeekCurrent) // which cannot fail
		members[header.Name] = io.NewSectionReader(file, start, min(header.Size, file.Size()-start))
	}
}

func (t tarReader) named(id any) (any, error) {
	if _, isClass := id.(tuple); isClass {
		return &object{class: "a class of its own"}, nil
	}
	value, known := t.byKey[keyText(id, false)]
	if !known {
		return nil, errors.New("its pickle names a tensor that it lacks")
	}
	return value, nil
}

// mostRecords is about as many tensors as a pickle may hold.
const mostRecords = 1 << 17

func recordCount(u *unpickler) int {
	count, _ := u.next().(int)
	if count > mostRecords {
		u.fail(errPickleTooLarge)
	}
	return count
}

// readStorages reads (key, device, class), a count and the elements for each, and then a list of their parts.
func (t tarReader) readStorages() error {
	member := t.members["storages"]
	u := newUnpickler(member, t.named)
	for left := recordCount(u); left > 0 && u.err == nil; left-- {
		fields, _ := u.next().(tuple)
		s, err := newStorage(at[class](fields, 2), int(u.number(8)))
		if u.fail(err); u.err != nil {
			break
		} else if s.size > member.Size()-u.offset {
			return errors.New("a storage is truncated")
		}
		s.lieAt(member, u.offset)
		t.byKey[keyText(at[any](fields, 0), false)] = s
		u.offset += s.size
		u.in.Reset(io.NewSectionReader(member, u.offset, member.Size()-u.offset))
	}
	parts, _ := itemsOf(u.next())
	for _, part := range parts {
		fields, _ := itemsOf(part)
		whole, _ := t.byKey[keyText(at[any](fields, 1), false)].(*storage)
		if whole == nil {
			return errStorage
		}
		s, err := whole.part(at[int](fields, 2), at[int](fields, 3))
		if err != nil {
			return err
		}
		t.byKey[keyText(at[any](fields, 0), false)] = s
	}
	return u.err
}

// readTensors reads (key, storage's key, class), the rank, the shape, the strides and the offset for each.
func (t tarReader) readTensors() error {
	u := newUnpickler(t.members["tensors"], t.named)
	numbers := func(count int) tuple {
		all := tuple{}
		for range count {
			all = append(all, int(u.number(8)))
		}
		return all
	}
	for left := recordCount(u); left > 0 && u.err == nil; left-- {
		fields, _ := u.next().(tuple)
		rank := uint32(u.number(8))
		if rank > maxNesting {
			return errTooDeep
		}
		shape, strides, offset := numbers(int(rank)), numbers(int(rank)), int(u.number(8))
		if rank == 0 { // which meant no elements
			shape, strides = tuple{0}, tuple{1}
		}
		args := tuple{t.byKey[keyText(at[any](fields, 1), false)], offset, shape, strides}
		t.byKey[keyText(at[any](fields, 0), false)] = &object{class: "torch._utils._rebuild_tensor", args: args}
	}
	return u.err
}

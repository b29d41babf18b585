package formats

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/store"
)

// stateDict gathers the tensors in nested dicts and lists, and joins their keys with dots.
type stateDict struct {
	store.File
	// path is the keys that lead to the value at hand, and parents the objects on that way.
	path    []any
	parents []*object
	// found counts the tensors, also those that cannot be read.
	found int
	// unread is the tensors that cannot be read, and others the largest entries that hold no tensor.
	unread, others leftOut
	loose          []looseScale
	// spent bounds the work, since a small pickle can hold the same list any number of times.
	spent int
}

// leftOut counts entries, and describes the first few.
type leftOut struct {
	count int
	first []string
}

const mostDescribed = 8

func (l *leftOut) add(describe func() string) {
	if l.count++; l.count <= mostDescribed {
		l.first = append(l.first, describe())
	}
}

func (l leftOut) warning(why string) []string {
	if l.count == 0 {
		return nil
	}
	text := fmt.Sprintf("left out, %s: %s", why, strings.Join(l.first, ", "))
	if l.count > len(l.first) {
		text += fmt.Sprintf(", and %d more", l.count-len(l.first))
	}
	return []string{text}
}

func tensorsOf(root any) (*store.File, error) {
	s := stateDict{File: store.File{Metadata: map[string]string{store.FormatKey: store.FormatPyTorch}}}
	if err := s.add(root); err != nil {
		return nil, err
	}
	if s.found == 0 && s.others.count == 0 {
		s.others.add(func() string { return describeEntry("", root) })
	}
	if err := s.addLooseScales(); err != nil {
		return nil, err
	}
	s.noteTies()
	s.LeftOut = slices.Concat(s.unread.warning("as tensors that cannot be read"), s.others.warning("as no tensors"))
	if len(s.Tensors) == 0 && s.LeftOut != nil {
		return nil, fmt.Errorf("it holds no tensors that can be read without running its code, so save the model's state_dict(); %s", s.LeftOut[0])
	}
	return &s.File, nil
}

func (s *stateDict) noteTies() {
	first := map[string]string{}
	for _, t := range s.Tensors {
		if other, isTied := first[t.Place]; isTied {
			s.Metadata[store.TiedKey+t.Name] = other
		} else if t.Place != "" {
			first[t.Place] = t.Name
		}
	}
}

func (s *stateDict) spend(bytes int) error {
	if s.spent += bytes; s.spent > maxPickle {
		return errors.New("its entries and their names are past the limit of 16 MiB")
	}
	return nil
}

func (s *stateDict) add(value any) error {
	const entrySize = 4
	if err := s.spend(entrySize); err != nil {
		return err
	} else if len(s.path) > maxNesting {
		return errTooDeep
	}
	if o, isObject := value.(*object); isObject && isTensor(o) {
		return s.addTensor(o)
	} else if isObject {
		if slices.Contains(s.parents, o) {
			return nil // it holds itself
		}
		s.parents = append(s.parents, o)
		defer func() { s.parents = s.parents[:len(s.parents)-1] }()
	}
	// What holds no tensor is reported as a whole, by its parent.
	var barren [mostDescribed][2]any
	found, loose, count := s.found, len(s.loose), 0
	for key, item := range contentsOf(value) {
		before := s.found
		s.path = append(s.path, key)
		if err := s.add(item); err != nil {
			return err
		}
		isLoose := s.found == before && mayBeScale(key)
		if isLoose {
			s.loose = append(s.loose, looseScale{s.name(), item})
		}
		if s.path = s.path[:len(s.path)-1]; s.found > before || isLoose {
			continue
		}
		if count++; count <= len(barren) {
			barren[count-1] = [2]any{key, item}
		}
	}
	if s.found > found || len(s.path) == 0 {
		s.leaveOut(barren[:min(count, len(barren))], count)
	} else {
		s.loose = s.loose[:loose]
	}
	return nil
}

// leaveOut takes the first few keys and values of so many.
func (s *stateDict) leaveOut(first [][2]any, count int) {
	for _, entry := range first {
		s.path = append(s.path, entry[0])
		s.others.add(func() string { return describeEntry(s.name(), entry[1]) })
		s.path = s.path[:len(s.path)-1]
	}
	s.others.count += count - len(first)
}

func describeEntry(name string, value any) string {
	if o, isObject := value.(*object); isObject && o.entries == nil && o.items == nil {
		return fmt.Sprintf("%.100q (%.100s)", name, o.class)
	}
	return fmt.Sprintf("%.100q", name)
}

// contentsOf goes through anything that is filled like a dict or a list, whatever its class.
func contentsOf(value any) iter.Seq2[any, any] {
	return func(yield func(key, item any) bool) {
		items, _ := value.(tuple)
		var entries []any
		if o, isObject := value.(*object); isObject {
			items, entries = o.items, entriesOf(o)
		}
		for i := 0; i < len(entries); i += 2 {
			if !yield(entries[i], entries[i+1]) {
				return
			}
		}
		for i, item := range items {
			if !yield(i, item) {
				return
			}
		}
	}
}

func entriesOf(o *object) (entries []any) {
	first := at[*object](o.args, 0)
	switch {
	case first != nil && o.class == "collections.Counter":
		return first.entries
	case first != nil && o.class == "collections.OrderedDict": // which Python 2 calls with its items
		for _, pair := range first.items {
			parts, _ := itemsOf(pair)
			entries = append(entries, at[any](parts, 0), at[any](parts, 1))
		}
		return append(entries, o.entries...)
	}
	return o.entries
}

func (s *stateDict) addTensor(o *object) error {
	const tensorSize = 64
	name := cmp.Or(s.name(), "0")
	tensors, err := rebuild(name, o)
	if s.found++; errors.As(err, new(unreadable)) {
		s.unread.add(func() string { return fmt.Sprintf("%.100q (%v)", name, err) })
	} else if err != nil {
		return fmt.Errorf("tensor %.100q: %w", name, err)
	}
	s.Tensors = append(s.Tensors, tensors...)
	return s.spend((tensorSize + len(name)) * max(1, len(tensors)))
}

// name spends what it takes to make, so that the next entry is refused if that was much.
func (s *stateDict) name() string {
	keys := make([]string, len(s.path))
	for i, key := range s.path {
		keys[i] = keyText(key, false)
		if s.spent += len(keys[i]); s.spent > maxPickle {
			break
		}
	}
	return strings.Join(keys, ".")
}

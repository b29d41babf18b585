package formats

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/store"
)

// looseScale is an entry that is no tensor, but is named like a part of a quantised weight.
type looseScale struct {
	name  string
	value any
}

func mayBeScale(key any) bool {
	text, _ := key.(string)
	return len(text) < 1<<10 && (strings.Contains(text, "scale") || strings.Contains(text, "zero_point"))
}

// addLooseScales makes tensors of those that do belong to a weight, and leaves out the others.
func (s *stateDict) addLooseScales() error {
	if len(s.loose) == 0 {
		return nil
	}
	all := store.File{Tensors: slices.Clone(s.Tensors)}
	for _, loose := range s.loose {
		all.Tensors = append(all.Tensors, store.Tensor{Name: loose.name})
	}
	belongs := all.CompanionNames()
	for _, loose := range s.loose {
		if !belongs[loose.name] {
			s.others.add(func() string { return describeEntry(loose.name, loose.value) })
			continue
		}
		number, err := strconv.ParseFloat(keyText(loose.value, true), 64)
		if err != nil {
			return fmt.Errorf("%q seems to scale a weight, but is neither a tensor nor a number", loose.name)
		}
		s.Tensors = append(s.Tensors, store.Tensor{Name: loose.name, Dtype: "F64", Shape: []int{}, WriteTo: store.Bytes(mem.As[byte](mem.Of(mem.F64, []float64{number})))})
	}
	return nil
}

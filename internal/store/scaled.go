package store

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/ampgorgonia/amp/internal/mem"
)

// ScalePrefix starts the name of the factors by which an FP8 weight of a converted model is multiplied.
const ScalePrefix = StatePrefix + "scale/"

// OffsetPrefix starts that of the numbers which are then added to some.
const OffsetPrefix = StatePrefix + "offset/"

// role is what a tensor does for a quantised weight.
type role uint8

const (
	// unknownRole may be a part of any scheme, such as a second scale.
	unknownRole role = iota
	scaleRole
	zeroRole
	offsetRole
	// activationRole says how its layer's input or output was rounded, which does not change what the weight means.
	activationRole
)

// Companion is a tensor without which a weight means something else.
type Companion struct {
	Name string
	role role
}

// ChangesWeight is false for the scale of a layer's activations.
func (c Companion) ChangesWeight() bool { return c.role != activationRole }

var (
	// afterWeight follows the name of a weight, as in fc.weight_scale, and inLayer that of its layer, as in fc.scale_weight.
	afterWeight = regexp.MustCompile(`^(.+?)([._]_?(?:global_)?(?:scale|zero_point|offset|absmax|quant_)[^.]*)$`)
	inLayer     = regexp.MustCompile(`(?i)^(.*\.|)([^.]*(?:scal|zero|scb|g_idx|amax|quant)[^.]*)$`)
	roles       = map[string]role{
		// The "inverse" is that of the factor by which the weight was quantised, so it multiplies too.
		"_scale": scaleRole, "_scale_inv": scaleRole, "scale_weight": scaleRole, "_zero_point": zeroRole,
		"input_scale": activationRole, "input_scale_ub": activationRole, "input_zero_point": activationRole,
		"scale_input": activationRole, "activation_scale": activationRole, "output_scale": activationRole,
	}
)

func (t Tensor) isQuantised() bool {
	return strings.HasPrefix(t.Dtype, "F8_") || t.Dtype == "I8" || t.Dtype == "U8" || t.Dtype == "F4"
}

// Companions returns those of each weight that has any, by the names that programs are known to give them.
func (f *File) Companions() map[string][]Companion {
	all, companions := f.ByName(), map[string][]Companion{}
	for _, t := range f.Tensors {
		if weight, role := weightOf(t.Name, all); weight != "" {
			companions[weight] = append(companions[weight], Companion{t.Name, role})
		}
	}
	return companions
}

// CompanionNames returns those of all the weights' companions.
func (f *File) CompanionNames() map[string]bool {
	names := map[string]bool{}
	for _, companions := range f.Companions() {
		for _, companion := range companions {
			names[companion.Name] = true
		}
	}
	return names
}

func weightOf(name string, all map[string]Tensor) (string, role) {
	if before, after, isOurs := strings.Cut(name, ScalePrefix); isOurs {
		return before + after, scaleRole
	}
	if before, after, isOurs := strings.Cut(name, OffsetPrefix); isOurs {
		return before + after, offsetRole
	}
	if match := afterWeight.FindStringSubmatch(name); match != nil && all[match[1]].WriteTo != nil {
		if all[match[1]].isQuantised() {
			return match[1], roles[match[2]]
		} else if strings.HasSuffix(match[1], "weight") && roles[match[2]] == scaleRole {
			return match[1], unknownRole // some programs have applied it by then, and some have not
		}
	}
	if at := strings.LastIndex(name, "weight"); at >= 0 {
		if weight := name[:at] + "weight"; weight != name && all[weight].isQuantised() {
			return weight, unknownRole
		}
	}
	if match := inLayer.FindStringSubmatch(name); match != nil && all[match[1]+"weight"].isQuantised() {
		return match[1] + "weight", roles[match[2]]
	}
	return "", unknownRole
}

// scaling is a weight, and its companions.
type scaling struct {
	weight, scale Tensor
	zero, offset  *Tensor
	companions    []Companion
}

// ApplyScales replaces each quantised weight and its companions with the numbers that they stand for, in fp32.
// It leaves them alone if the scheme is unknown, or if isLeft says so. block is the
// size of the blocks that have a scale each, or nil if that is not known.
func (f *File) ApplyScales(block []int, isLeft func(weight, scale string) bool) error {
	scalings, err := f.scalings(isLeft)
	if err != nil {
		return err
	}
	proven := provenSides(scalings)
	applied, dropped := map[string]Tensor{}, map[string]bool{}
	for _, s := range scalings {
		sides, err := s.blockSides(block, proven)
		if err == nil {
			applied[s.weight.Name], err = s.weight.Scaled(s.scale, s.zero, sides)
		}
		if err == nil && s.offset != nil {
			applied[s.weight.Name], err = applied[s.weight.Name].Shifted(*s.offset)
		}
		if err != nil {
			return err
		}
		for _, companion := range s.companions {
			dropped[companion.Name] = true
		}
	}
	f.Tensors = slices.DeleteFunc(slices.Clone(f.Tensors), func(t Tensor) bool { return dropped[t.Name] })
	for i, t := range f.Tensors {
		if scaled, ok := applied[t.Name]; ok {
			f.Tensors[i] = scaled
		}
	}
	return nil
}

func (f *File) scalings(isLeft func(weight, scale string) bool) (found []scaling, err error) {
	all, companions := f.ByName(), f.Companions()
	for _, name := range slices.Sorted(maps.Keys(companions)) {
		s, byRole := scaling{weight: all[name], companions: companions[name]}, map[role][]Tensor{}
		for _, companion := range s.companions {
			byRole[companion.role] = append(byRole[companion.role], all[companion.Name])
		}
		if s.weight.WriteTo == nil {
			return nil, fmt.Errorf("the file has the scale %q, but no tensor %q", s.companions[0].Name, name)
		}
		isKnown := len(byRole[scaleRole]) == 1 && len(byRole[zeroRole]) <= 1 && byRole[unknownRole] == nil
		// Bytes may hold two weights each, or the exponent of a scale.
		isKnown = isKnown && s.weight.Dtype != "U8" && s.weight.Dtype != "F4" && !strings.ContainsAny(byRole[scaleRole][0].Dtype[:1], "IU")
		if !isKnown || isLeft(name, byRole[scaleRole][0].Name) {
			continue
		}
		s.scale = byRole[scaleRole][0]
		if offsets := byRole[offsetRole]; offsets != nil {
			s.offset = &offsets[0]
		}
		if zeros := byRole[zeroRole]; zeros != nil {
			if s.zero = &zeros[0]; !mem.SameShape(s.zero.Shape, s.scale.Shape) {
				return nil, fmt.Errorf("%q and %q differ in their shapes", s.zero.Name, s.scale.Name)
			}
		}
		if s.scale.Shape = gridOf(s.scale.Shape, s.weight.Shape); s.scale.Shape == nil {
			return nil, s.misfit()
		}
		found = append(found, s)
	}
	return found, nil
}

func (s scaling) misfit() error {
	return fmt.Errorf("tensor %q, of shape %v, does not fit its scale %q", s.weight.Name, s.weight.Shape, s.scale.Name)
}

// gridOf gives a scale its weight's rank, or returns nil. A vector goes with the output channels, which come first.
func gridOf(scale, weight []int) []int {
	ones := func(n int) []int { return slices.Repeat([]int{1}, n) }
	switch {
	case mem.Count(scale) == 1:
		return ones(len(weight))
	case len(scale) == len(weight):
		return scale
	case len(scale) < len(weight) && scale[0] == weight[0] && (len(scale) == 1 || scale[1] == 1 || scale[1] == weight[1]):
		return slices.Concat(scale, ones(len(weight)-len(scale)))
	case len(scale) == 1 && len(weight) == 2 && scale[0] == weight[1]:
		return []int{1, scale[0]}
	case len(scale) == 4 && len(weight) == 2 && scale[1] == 1 && scale[3] == 1:
		return []int{scale[0], scale[2]}
	}
	return nil
}

// covers reports whether count blocks of a side cover a length, the last perhaps in part.
func covers(side, count, length int) bool { return side > 0 && (length+side-1)/side == count }

// likelySides returns the sides that count blocks may have: an even share, or a power of two.
func likelySides(count, length int) (sides []int) {
	if count < 1 || count > length {
		return nil
	}
	least := (length + count - 1) / count
	if length%count == 0 || !covers(least+1, count, length) && covers(least, count, length) {
		sides = append(sides, least)
	}
	if power := 1 << int(math.Ceil(math.Log2(float64(least)))); count > 1 && covers(power, count, length) {
		sides = append(sides, power)
	}
	return slices.Compact(sides)
}

// provenSides returns those that some scale leaves no doubt of.
func provenSides(scalings []scaling) map[int]bool {
	proven := map[int]bool{}
	for _, s := range scalings {
		for axis, count := range s.scale.Shape {
			if sides := likelySides(count, s.weight.Shape[axis]); len(sides) == 1 && count > 1 {
				proven[sides[0]] = true
			}
		}
	}
	return proven
}

// blockSides takes those that are stated for the last axes, or nil.
func (s scaling) blockSides(stated []int, proven map[int]bool) (block []int, err error) {
	for axis, count := range s.scale.Shape {
		length, fromEnd := s.weight.Shape[axis], len(s.scale.Shape)-axis
		sides := likelySides(count, length)
		switch isBlocked := count > 1 && count < length; {
		case isBlocked && fromEnd <= len(stated):
			sides = []int{stated[len(stated)-fromEnd]}
		case isBlocked && len(sides) != 1:
			sides = slices.DeleteFunc(slices.Collect(maps.Keys(proven)), func(side int) bool { return !covers(side, count, length) })
			if len(sides) != 1 {
				return nil, fmt.Errorf("%w, unless quantization_config.weight_block_size in a config.json beside the file gives the size of its blocks", s.misfit())
			}
		}
		if len(sides) != 1 || !covers(sides[0], count, length) {
			return nil, s.misfit()
		}
		block = append(block, sides[0])
	}
	return block, nil
}

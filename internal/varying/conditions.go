package varying

import (
	"fmt"
	"slices"
	"sort"
)

// condition is what a node needs of the sizes: that left equals right, or else that it is at most that.
type condition struct {
	left, right *Length
	isEquation  bool
	node        string
}

func (c condition) holds(sizes Sizes) bool {
	left, right := c.left.At(sizes), c.right.At(sizes)
	return left == right || left < right && !c.isEquation
}

func (c condition) refusal(sizes Sizes) error {
	left, right := c.left.At(sizes), c.right.At(sizes)
	switch {
	case c.isEquation:
		return &Refusal{c.node, fmt.Sprintf("needs %v to equal %v, but they would be %d and %d", c.left, c.right, left, right)}
	case !c.right.IsFixed():
		return &Refusal{c.node, fmt.Sprintf("needs %v to be at least %d, but it would be %d", c.right, left, right)}
	}
	return &Refusal{c.node, fmt.Sprintf("has room for %d positions, but %v would be %d", right, c.left, left)}
}

func distinct(all []condition) []condition {
	seen := map[string]bool{}
	return slices.DeleteFunc(all, func(c condition) bool {
		key := fmt.Sprint(c.left, c.isEquation, c.right)
		isKnown := seen[key]
		seen[key] = true
		return isKnown
	})
}

// Check returns an error unless the graph can be made at some sizes.
func (p *Program) Check(sizes Sizes) error {
	if err := p.checkLongest(sizes); err != nil {
		return err
	}
	for _, c := range p.conditions {
		if !c.holds(sizes) {
			return c.refusal(sizes)
		}
	}
	return nil
}

func (p *Program) checkLongest(sizes Sizes) error {
	for i, a := range p.Readers {
		if a.Port != None && (sizes[i] < 1 || sizes[i] > p.Longest) {
			return fmt.Errorf("axis %d of %q must have 1 to %d positions, not %d", a.Axis, p.Inputs[a.Port].Name, p.Longest, sizes[i])
		}
	}
	if p.total != nil && p.total.At(sizes) > p.Longest {
		return fmt.Errorf("the state would hold %d positions, past the limit of %d", p.total.At(sizes), p.Longest)
	}
	return nil
}

// Largest returns the most that each length can be in a new state, while the others are least.
func (p *Program) Largest() Sizes {
	largest := make(Sizes, len(p.Free))
	for i := range largest {
		sizes := slices.Repeat(Sizes{1}, len(p.Free))
		if p.Past != None {
			sizes[p.Past] = 0
		}
		largest[i] = sort.Search(p.Longest, func(n int) bool {
			sizes[i] = n + 1
			return slices.ContainsFunc(p.conditions, func(c condition) bool { return !c.isEquation && c.right.IsFixed() && !c.holds(sizes) })
		})
	}
	if p.Past != None {
		largest[p.Past] = 0
	}
	return largest
}

// checkFreedom returns an error if an equation pins a length to the one that it has.
func (p *Program) checkFreedom() error {
	firstBroken := func(sizes Sizes) int {
		return slices.IndexFunc(p.conditions, func(c condition) bool { return c.isEquation && !c.holds(sizes) })
	}
	doubled := p.Own()
	for i := range doubled {
		doubled[i] *= 2
	}
	broken := firstBroken(doubled)
	if broken < 0 {
		return nil
	}
	for i, l := range p.Free {
		const mostStep = 256
		sizes := p.Own()
		for sizes[i]++; firstBroken(sizes) >= 0; sizes[i]++ {
			if sizes[i] > l.own+mostStep {
				return p.conditions[broken].refusal(doubled)
			}
		}
	}
	return nil
}

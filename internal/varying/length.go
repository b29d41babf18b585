package varying

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Sizes holds a number for each free length of a program.
type Sizes []int

// Length is a whole number that may follow the sizes. It is free, or else the sum of its terms and its
// offset, over its divisor and rounded down.
type Length struct {
	// Free is the place in Sizes, or None.
	Free            int
	Terms           []Term
	Offset, Divisor int

	// own is the number in the converted graph. Lengths of one text are equal.
	own  int
	text string
}

// Term is a product.
type Term struct {
	Factor  int
	Lengths []*Length
}

// None is the place of what is not there.
const None = -1

func free(place, own int, name string) *Length {
	return &Length{Free: place, Divisor: 1, own: own, text: name}
}

func fixed(n int) *Length { return sum(nil, n, 1) }

func (l *Length) String() string { return l.text }

// IsFixed reports whether l is the same at all sizes.
func (l *Length) IsFixed() bool { return l.Free == None && l.Terms == nil }

func (l *Length) equals(other *Length) bool { return l.text == other.text }

// At returns the number at some sizes.
func (l *Length) At(sizes Sizes) int {
	if l.Free != None {
		return sizes[l.Free]
	}
	total := l.Offset
	for _, t := range l.Terms {
		total += t.product(func(x *Length) int { return x.At(sizes) })
	}
	if total < 0 && l.Divisor > 1 { // an image that is too small for its window
		return 0
	}
	return total / l.Divisor
}

func (t Term) product(of func(*Length) int) int {
	product := t.Factor
	for _, x := range t.Lengths {
		product *= of(x)
	}
	return product
}

// follows reports whether l depends on the free length at a place.
func (l *Length) follows(place int) bool {
	return l.Free != None && l.Free == place || slices.ContainsFunc(l.Terms, func(t Term) bool {
		return slices.ContainsFunc(t.Lengths, func(x *Length) bool { return x.follows(place) })
	})
}

func (l *Length) times(factor int) Term { return Term{factor, []*Length{l}} }

func (l *Length) plus(n int) *Length { return sum([]Term{l.times(1)}, n, 1) }

// sum brings its result into a normal form, so that equal lengths mostly have one text.
func sum(terms []Term, offset, divisor int) *Length {
	l := &Length{Free: None, Offset: offset, Divisor: divisor}
	for _, t := range terms {
		l.add(t)
	}
	l.Terms = slices.DeleteFunc(l.Terms, func(t Term) bool { return t.Factor == 0 })
	slices.SortFunc(l.Terms, func(x, y Term) int { return cmp.Compare(x.key(), y.key()) })
	if len(l.Terms) == 0 {
		n := l.Offset / divisor
		return &Length{Free: None, Offset: n, Divisor: 1, own: n, text: strconv.Itoa(n)}
	}
	if first := l.Terms[0]; len(l.Terms) == 1 && first.Factor == divisor && len(first.Lengths) == 1 && 0 <= l.Offset && l.Offset < divisor {
		return first.Lengths[0]
	}
	l.own = l.Offset
	for _, t := range l.Terms {
		l.own += t.product(func(x *Length) int { return x.own })
	}
	l.own /= divisor
	l.text = l.spell()
	return l
}

// add opens a term that is itself a sum.
func (l *Length) add(t Term) {
	if len(t.Lengths) == 0 {
		l.Offset += t.Factor
		return
	}
	if inner := t.Lengths[0]; len(t.Lengths) == 1 && inner.Free == None && inner.Divisor == 1 {
		l.Offset += t.Factor * inner.Offset
		for _, part := range inner.Terms {
			l.add(Term{t.Factor * part.Factor, part.Lengths})
		}
		return
	}
	t.Lengths = slices.SortedFunc(slices.Values(t.Lengths), func(x, y *Length) int { return cmp.Compare(x.text, y.text) })
	if i := slices.IndexFunc(l.Terms, func(other Term) bool { return other.key() == t.key() }); i >= 0 {
		l.Terms[i].Factor += t.Factor
	} else {
		l.Terms = append(l.Terms, t)
	}
}

func (t Term) key() string {
	var parts []string
	for _, x := range t.Lengths {
		if x.Free == None {
			parts = append(parts, "("+x.text+")")
		} else {
			parts = append(parts, x.text)
		}
	}
	return strings.Join(parts, "*")
}

func (l *Length) spell() (text string) {
	for _, t := range l.Terms {
		if t.Factor == 1 {
			text += "+" + t.key()
		} else {
			text += fmt.Sprintf("%+d*%s", t.Factor, t.key())
		}
	}
	if l.Offset != 0 {
		text += fmt.Sprintf("%+d", l.Offset)
	}
	if text = strings.TrimPrefix(text, "+"); l.Divisor != 1 {
		return fmt.Sprintf("(%s)/%d", text, l.Divisor)
	}
	return text
}

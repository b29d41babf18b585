package main

import "strings"

func (v *isa) elementwise() {
	for _, f := range functions(1) {
		v.routine("Unary[pointwise."+f.name+"]", lower(f.name), "func(dst, x []float32)")
		dst, x := base("dst"), base("x")
		v.span(length("dst")).each(func(c cursor) { c.store(dst, v.of(f.Fn, c.load(x), nil)) })
		done()
	}
	for _, f := range functions(2) {
		v.routine("Binary[pointwise."+f.name+"]", lower(f.name), "func(dst, x, y []float32)")
		dst, x, y := base("dst"), base("x"), base("y")
		v.span(length("dst")).each(func(c cursor) { c.store(dst, v.of(f.Fn, c.load(x), c.load(y))) })
		done()
	}
}

func lower(name string) string { return strings.ToLower(name[:1]) + name[1:] }

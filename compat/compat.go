// Package compat is the only code that reads gorgonia's private fields. Its tests, run against each
// supported release by the command in compat/releases, check that it reads them right.
//
// Its one name serves the other packages of this module; programs have no need of it.
package compat

import (
	"fmt"
	"reflect"
	"sync"
	"unsafe"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/stock"
)

// access holds the offsets of the fields that are read for every node.
type access struct {
	children, group, name, boundTo uintptr
	roots, graphName               uintptr
	dual                           reflect.Type
	dualValue, dualGrad            uintptr
}

// Open returns access to the linked release of gorgonia, or says what that release lacks.
func Open() (stock.Access, error) { return open() }

var open = sync.OnceValues(func() (stock.Access, error) {
	probe := G.NewScalar(G.NewGraph(), G.Float32, G.WithValue(float32(0)), G.WithGrad(float32(0)))
	node, graph := fieldsOf(probe), fieldsOf(probe.Graph())
	a := &access{
		children: offset[G.Nodes](node, "children"), group: offset[string](node, "group"),
		name: offset[string](node, "name"), boundTo: offset[G.Value](node, "boundTo"), roots: offset[G.Nodes](graph, "roots"),
		graphName: offset[string](graph, "name"),
	}
	if node.err != nil {
		return nil, node.err
	}
	dual := fieldsOf(*a.bound(probe))
	a.dual, a.dualValue, a.dualGrad = dual.value.Type(), offset[G.Value](dual, "Value"), offset[G.Value](dual, "d")
	if err := firstError(graph, dual); err != nil {
		return nil, err
	}
	return a, nil
})

func at[T any](base unsafe.Pointer, offset uintptr) *T { return (*T)(unsafe.Add(base, offset)) }

func (a *access) bound(n *G.Node) *G.Value { return at[G.Value](unsafe.Pointer(n), a.boundTo) }

func (a *access) Children(n *G.Node) G.Nodes { return *at[G.Nodes](unsafe.Pointer(n), a.children) }

func (a *access) IsNamed(n *G.Node) bool { return *at[string](unsafe.Pointer(n), a.name) != "" }

func (a *access) MadeByGrad(n *G.Node) bool {
	group := *at[string](unsafe.Pointer(n), a.group)
	return group == "gradients" || group == "undifferentiated nodes"
}

func (a *access) NamedRoots(g *G.ExprGraph) G.Nodes { return *at[G.Nodes](unsafe.Pointer(g), a.roots) }

// KeepWith gives g its own name again, from memory that also holds the value. A graph has no other room.
func (a *access) KeepWith(g *G.ExprGraph, value any) {
	name := at[string](unsafe.Pointer(g), a.graphName)
	holder := reflect.New(reflect.StructOf([]reflect.StructField{
		{Name: "Value", Type: reflect.TypeFor[any]()},
		{Name: "Name", Type: reflect.ArrayOf(len(*name)+1, reflect.TypeFor[byte]())},
	})).Elem()
	holder.Field(0).Set(reflect.ValueOf(value))
	text := holder.Field(1).Bytes()
	copy(text, *name)
	*name = unsafe.String(&text[0], len(*name))
}

func (a *access) Bind(n *G.Node, value G.Value) { *a.bound(n) = value }

func (a *access) Unbind(n *G.Node) G.Value {
	bound := *a.bound(n)
	a.Bind(n, nil)
	return bound
}

func (a *access) BoundGrad(n *G.Node) G.Value {
	bound := reflect.ValueOf(*a.bound(n))
	if bound.Kind() != reflect.Pointer || bound.Type().Elem() != a.dual {
		return nil
	}
	return *at[G.Value](bound.UnsafePointer(), a.dualGrad)
}

func (a *access) BindGrad(n *G.Node, grad G.Value) {
	dual := reflect.New(a.dual)
	*at[G.Value](dual.UnsafePointer(), a.dualValue), *at[G.Value](dual.UnsafePointer(), a.dualGrad) = n.Value(), grad
	*a.bound(n) = dual.Interface().(G.Value)
}

func missing(owner reflect.Type, field string, want reflect.Type) error {
	return fmt.Errorf("gorgonia %s is not supported: its %v has no field %s of type %v", release(), owner, field, want)
}

package ampgorgonia

import (
	"errors"
	"fmt"
	"slices"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/binding"
	"github.com/ampgorgonia/amp/internal/checkpoint"
	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
)

// LoadOption configures LoadWeightsWith, and SaveWeightsWith.
type LoadOption func(*loading)

type loading struct {
	checkpoint.Fit
	transposed, untransposed G.Nodes
	forms                    []statedForm
}

// statedForm is a part of what a node looks like in the file.
type statedForm struct {
	node *G.Node
	checkpoint.Form
}

// IgnoreSurplus passes over the file's tensors that no node takes.
func IgnoreSurplus() LoadOption { return func(l *loading) { l.IgnoreSurplus = true } }

// AllowMissing leaves as they are the nodes and the batch norms that the file has nothing for, unless that is all of
// the nodes. A save leaves out the nodes that have no value.
func AllowMissing() LoadOption { return func(l *loading) { l.AllowMissing = true } }

// Rename gives the function that turns the name of a node into that of its tensor in the file. Several
// nodes may take one tensor. A batch norm's statistics follow its scale.
func Rename(inFile func(node string) string) LoadOption {
	return func(l *loading) { l.Rename = inFile }
}

// Transpose names matrices that the file holds transposed, as PyTorch does those of its linear layers.
func Transpose(matrices ...*G.Node) LoadOption {
	return func(l *loading) { l.transposed = append(l.transposed, matrices...) }
}

// Untransposed names matrices that the file holds as their nodes do. A square one needs it where the
// file's other matrices, or its coming from PyTorch, suggest otherwise.
func Untransposed(matrices ...*G.Node) LoadOption {
	return func(l *loading) { l.untransposed = append(l.untransposed, matrices...) }
}

// Tie makes SaveWeightsWith write a node under further names, in place of those that it was loaded with.
func Tie(node *G.Node, names ...string) LoadOption {
	return func(l *loading) { l.forms = append(l.forms, statedForm{node, checkpoint.Form{Ties: names}}) }
}

// FileShape makes SaveWeightsWith write a node in a shape that differs from its own in axes of size 1.
func FileShape(node *G.Node, shape ...int) LoadOption {
	return func(l *loading) {
		l.forms = append(l.forms, statedForm{node, checkpoint.Form{Shape: append([]int{}, shape...)}})
	}
}

func fitOf(opts []LoadOption, nodes G.Nodes, w *binding.Weights) (checkpoint.Fit, error) {
	l := loading{Fit: checkpoint.Fit{Rename: func(name string) string { return name }, Transposed: map[string]bool{}, Uses: w.Uses}}
	for _, opt := range opts {
		if opt != nil {
			opt(&l)
		}
		if opt == nil || l.Rename == nil {
			return l.Fit, errors.New("an option, or the function of Rename, is nil")
		}
	}
	l.Forms = w.Forms(l.Rename)
	listed := map[*G.Node]bool{}
	for _, n := range nodes {
		listed[n] = true
	}
	if err := l.noteOrientations(listed); err != nil {
		return l.Fit, err
	}
	return l.Fit, l.noteForms(listed)
}

func (l *loading) noteOrientations(listed map[*G.Node]bool) error {
	for i, n := range slices.Concat(l.transposed, l.untransposed) {
		if n == nil {
			return errors.New("a node to transpose is nil")
		} else if !listed[n] || state.MatrixSides(n.Shape()) == nil {
			return fmt.Errorf("node %v cannot be transposed: it is no matrix among the weights", importer.Name{Node: n})
		}
		isTransposed := i < len(l.transposed)
		if l.Transposed[n.Name()] && !isTransposed {
			return fmt.Errorf("node %v is named to both Transpose and Untransposed", importer.Name{Node: n})
		}
		l.Transposed[n.Name()] = isTransposed
	}
	return nil
}

func (l *loading) noteForms(listed map[*G.Node]bool) error {
	ties := map[string][]string{}
	for _, stated := range l.forms {
		if !listed[stated.node] {
			return errors.New("a node of Tie or FileShape is not among the weights")
		}
		name, shape := stated.node.Name(), []int(stated.node.Shape().Clone())
		form := l.Forms[name]
		if l.Transposed[name] {
			slices.Reverse(shape)
		}
		if stated.Shape != nil {
			if form.Shape = stated.Shape; !mem.SameShape(form.Shape, shape) {
				return fmt.Errorf("node %q cannot have the shape %v in the file: that differs from %v in more than axes of size 1", name, form.Shape, shape)
			}
		}
		if stated.Shape == nil {
			ties[name] = append(ties[name], stated.Ties...)
			form.Ties = ties[name]
		}
		l.Forms[name] = form
	}
	return nil
}

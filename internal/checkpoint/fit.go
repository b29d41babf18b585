package checkpoint

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ampgorgonia/amp/internal/state"
)

// Fit says how a file for another program is to fit some weights, both ways. Its maps are by the weights' names.
type Fit struct {
	IgnoreSurplus, AllowMissing bool
	// Rename gives the file's name for a weight.
	Rename func(string) string
	// Transposed holds the matrices of which the user has said whether they are.
	Transposed map[string]bool
	Uses       map[string]state.Use
	// Forms is for writing.
	Forms map[string]Form
}

// Form is what a weight looks like in a file.
type Form struct {
	Name string
	// Shape is nil if it is not known.
	Shape      []int
	Transposed bool
	// Ties is its other names.
	Ties []string
}

// summedKey starts the metadata that gives the axis over which a square matrix is summed.
const summedKey = "amp.summed."

// summedInFile is the axis of a factor that its product sums over, as the file has it.
func (f Fit) summedInFile(weight *state.Tensor) int {
	if f.Transposed[weight.Name] {
		return 1 - f.Uses[weight.Name].Summed
	}
	return f.Uses[weight.Name].Summed
}

func isMatrix(t *state.Tensor) bool {
	sides := state.MatrixSides(t.Shape)
	return sides != nil && slices.Min(sides) > 1
}

func isSquare(t *state.Tensor) bool { return state.IsSquare(t.Shape) }

// checkOrientation returns an error if a square matrix, which fits either way round, may be meant the other way.
// metadata is that of a file that is read.
func (f Fit) checkOrientation(weights []*state.Tensor, isPyTorchs bool, metadata map[string]string) error {
	// By the summed axis in the file: whether a factor surely lies so, and whether it is one that was transposed.
	var sure, turned [2]bool
	var open []*state.Tensor
	anyTransposed, inFile := false, map[string]bool{}
	for _, w := range weights {
		inFile[f.Rename(w.Name)] = true
	}
	for _, w := range weights {
		transposed, isStated := f.Transposed[w.Name]
		anyTransposed = anyTransposed || transposed
		if isSquare(w) && !isStated {
			open = append(open, w)
		} else if axis := f.summedInFile(w); f.Uses[w.Name].Kind == state.Factor && len(w.Shape) > 1 {
			// A table that one-hot rows are multiplied with tells nothing of the linear layers. It has no bias.
			layer, isWeight := strings.CutSuffix(f.Rename(w.Name), "weight")
			mayBeTable := axis == 0 && isWeight && !inFile[layer+"bias"]
			sure[axis], turned[axis] = sure[axis] || isMatrix(w) && !mayBeTable, turned[axis] || transposed
		}
	}
	// PyTorch's linear layers sum over the last axis, though some of its models have layers that do not.
	likePyTorch := isPyTorchs && (sure[1] || !sure[0])
	var doubtful []string
	for _, w := range open {
		use, recorded := f.Uses[w.Name], metadata[summedKey+f.Rename(w.Name)]
		var isDoubtful bool
		switch {
		case use.Kind != state.Factor:
			isDoubtful = use.Kind != state.Lookup && anyTransposed
		case recorded != "":
			isDoubtful = recorded != strconv.Itoa(use.Summed)
		default:
			isDoubtful = turned[1-use.Summed] || use.Summed == 0 && likePyTorch
		}
		if isDoubtful {
			doubtful = append(doubtful, w.Name)
		}
	}
	if doubtful == nil {
		return nil
	}
	return fmt.Errorf("the square matrices %q may lie the other way round in the file; name each to Transpose, as for a linear layer of PyTorch's, or to Untransposed", doubtful)
}

// scaleOf returns the name of the weight that a norm is called after, or is empty.
func scaleOf(norm *state.Norm) string {
	if at := strings.LastIndex(norm.Name, "#"); at >= 0 && strings.Trim(norm.Name[at+1:], "0123456789") == "" {
		return norm.Name[:at]
	}
	return norm.Name
}

// normInFile returns the file's name for a norm.
func (f Fit) normInFile(norm *state.Norm) string {
	if scale := scaleOf(norm); scale != "" {
		return f.Rename(scale) + norm.Name[len(scale):]
	}
	return f.Rename(norm.Name)
}

// layerOf returns the start of a name, up to its last dot.
func layerOf(name string) string { return name[:strings.LastIndex(name, ".")+1] }

// PyTorch's names for a norm's state, within its layer.
var (
	torchStatistics = [2]string{state.Mean: "running_mean", state.Variance: "running_var"}
	torchCount      = "num_batches_tracked"
)

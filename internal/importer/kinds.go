package importer

import (
	"github.com/ampgorgonia/amp/internal/ir"
	pw "github.com/ampgorgonia/amp/internal/pointwise"
	"github.com/ampgorgonia/amp/internal/stock"
)

// kinds has a row for each kind of gorgonia's ops: what a policy calls it, and how many arguments
// it needs at least. An elementwise op goes by its function's row.
var kinds = map[stock.Kind]struct {
	name  string
	arity int
}{
	stock.Foreign:           {"foreign", 0},
	stock.Uniform:           {"random", 0},
	stock.Gaussian:          {"random", 0},
	stock.Binomial:          {"random", 0},
	stock.Read:              {"layout", 1},
	stock.Set:               {"layout", 1},
	stock.Derivative:        {"gradient", 2},
	stock.MatMul:            {"matmul", 2},
	stock.MatVec:            {"matmul", 2},
	stock.Dot:               {"matmul", 2},
	stock.Outer:             {"matmul", 2},
	stock.Tensordot:         {"matmul", 2},
	stock.Reduce:            {"sum", 1},
	stock.Softmax:           {"softmax", 1},
	stock.Size:              {"layout", 1},
	stock.Repeat:            {"layout", 2},
	stock.Reshape:           {"layout", 1},
	stock.Transpose:         {"layout", 1},
	stock.Slice:             {"layout", 1},
	stock.Concat:            {"concat", 1},
	stock.ByIndices:         {"gather", 2},
	stock.At:                {"layout", 1},
	stock.Convert:           {"cast", 1},
	stock.Im2Col:            {"layout", 1},
	stock.MaxPool:           {"maxpool", 1},
	stock.AveragePool:       {"avgpool", 1},
	stock.GlobalAveragePool: {"sum", 1},
	stock.Upsample:          {"layout", 1},
	stock.Dropout:           {"dropout", 1},
	stock.BatchNorm:         {"batchnorm", 1},
	stock.GroupNorm:         {"groupnorm", 1},
}

// defaults is the class of each kind that a policy can name.
var defaults = func() map[string]ir.Class {
	classes := map[string]ir.Class{
		"matmul": ir.Half, "conv": ir.Half,
		"softmax": ir.Full, "sum": ir.Full, "reducemax": ir.Full, "batchnorm": ir.Full, "groupnorm": ir.Full,
		"maxpool": ir.Follow, "avgpool": ir.Follow, "dropout": ir.Follow, "gather": ir.Follow, "concat": ir.Follow,
	}
	for fn := range pw.Count {
		switch {
		case fn.Is(pw.Sensitive):
			classes[functionKind(fn)] = ir.Full
		case !fn.Is(pw.Internal):
			classes[functionKind(fn)] = ir.Follow
		}
	}
	return classes
}()

func functionKind(fn pw.Fn) string {
	if fn.Is(pw.Comparison) {
		return "compare"
	}
	return fn.String()
}

func kindName(op *stock.Op) string {
	switch {
	case op.Kind == stock.Pointwise:
		return functionKind(op.Fn)
	case op.Kind == stock.Reduce && op.Fn == pw.Max:
		return "reducemax"
	}
	return kinds[op.Kind].name
}

func arity(op *stock.Op) int {
	if op.Kind == stock.Pointwise && op.Fn != pw.Count {
		return op.Fn.Arity()
	}
	return kinds[op.Kind].arity
}

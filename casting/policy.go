// Package casting decides which values of a graph are half precision, rewrites gorgonia graphs
// accordingly, and converts trained models.
package casting

import (
	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/internal/ir"
)

// Class says how an op's precision is chosen.
type Class uint8

const (
	// Follow stores the result in half precision where it lies between two ops of class Half, unless
	// it goes on into a running sum.
	Follow = Class(ir.Follow)
	// Half rounds the operands of a product or a convolution. For any other op it rounds the result.
	Half = Class(ir.Half)
	// FP32 keeps the result in fp32, and what follows from it up to the next op of class Half.
	FP32 = Class(ir.Full)
)

// Policy overrides the classes of ops. Its zero value is the default policy, which puts these kinds
// of op in these classes:
//
//	Half:   matmul conv
//	FP32:   exp expm1 log log2 log1p softplus pow square cube sqrt rsqrt inverse
//	        softmax sum reducemax batchnorm groupnorm
//	Follow: add sub mul div neg abs sign ceil floor sin cos tanh sigmoid relu min max
//	        compare maxpool avgpool dropout gather concat
type Policy struct {
	// Ops gives a class to every op of a kind.
	Ops map[string]Class
	// Nodes gives a class to single nodes, whatever Ops says. A node that only reshapes or
	// transposes, such as the result of G.Conv2d, stands for the op that computes its elements.
	Nodes map[*G.Node]Class
}

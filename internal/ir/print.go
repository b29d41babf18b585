package ir

import (
	"fmt"
	"strings"

	"github.com/ampgorgonia/amp/internal/mem"
)

// String is v on one line, such as "%2 = matmul fp32[4 8] %0 %1 round=bf16".
func (v *Value) String() string {
	words := []string{fmt.Sprintf("%%%d = %s %v%v", v.ID, v.Name(), v.Type, v.Shape)}
	for _, arg := range v.Args {
		words = append(words, fmt.Sprintf("%%%d", arg.ID))
	}
	note := func(holds bool, parts ...any) {
		if holds {
			words = append(words, fmt.Sprint(parts...))
		}
	}
	note(v.Op == Input || v.Op == Uniform || v.Op == Parameter || v.External, "port=", v.Port)
	note(v.Op == Constant, v.Number)
	note(v.Op == Foreign, "callee=", v.Callee)
	note(len(v.Ints) > 0, v.Ints)
	note(v.Round != mem.F32, "round=", v.Round)
	if l := v.Layout; !l.IsDense() || l.Offset != 0 {
		words = append(words, fmt.Sprintf("at=%d+%v×%v", l.Offset, l.Shape, l.Strides))
	}
	note(v.Pinned, "pinned")
	note(v.Frozen, "frozen")
	note(v.Accumulate, "accumulate")
	note(v.InPlace, "in-place")
	note(v.Checked, "checked")
	note(v.Backward, "backward")
	return strings.Join(words, " ")
}

// String is a line for each value of g, and one for each output that is no Put yet.
func (g *Graph) String() string {
	var text strings.Builder
	for _, v := range g.Values {
		fmt.Fprintln(&text, v)
	}
	for _, out := range g.Outputs {
		if out.Value.Target() == nil {
			fmt.Fprintf(&text, "port %d <- %%%d\n", out.Port, out.Value.ID)
		}
	}
	return text.String()
}

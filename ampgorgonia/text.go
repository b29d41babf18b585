package ampgorgonia

import (
	"strings"
	"text/tabwriter"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/internal/importer"
	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/tensors"
)

// table aligns rows of tab-separated cells.
func table(rows []string) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = w.Write([]byte(strings.Join(rows, "\n") + "\n")) // a Builder cannot fail
	_ = w.Flush()
	return text.String()
}

// label is a node's name on one short line.
func label(n *G.Node) string {
	const longest = 60
	name := []rune(strings.Join(strings.Fields(importer.Name{Node: n}.Label()), " "))
	if len(name) > longest {
		return string(name[:longest-1]) + "…"
	}
	return string(name)
}

func dtypeName(dt tensor.Dtype) string {
	if t := tensors.TypeOf(dt); t != mem.Bytes {
		return t.String()
	}
	return dt.Name()
}

package docs

import (
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A snippet that is no whole program is the body of a function, with these names in reach.
const surroundings = `package snippet

import (
	"errors"
	"fmt"
	"os"

	G "gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/ampgorgonia/mpi"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
	"github.com/ampgorgonia/amp/kernels/cuda"
	"github.com/ampgorgonia/amp/optim"
	"github.com/ampgorgonia/amp/scaler"
)

var (
	g                       *G.ExprGraph
	x, hidden, logits, cost *G.Node
	params, others          G.Nodes
	solver, otherSolver     G.Solver
	vm                      *ampgorgonia.Machine
	batch                   *tensor.Dense
	batches                 []*tensor.Dense
	file                    *os.File
)

func _() {
`

// exportData asks go list once for all that the files import, since each call loads the whole module.
func exportData(t *testing.T, files []*ast.File) importer.Lookup {
	args := []string{"list", "-export", "-f", "{{.ImportPath}} {{.Export}}"}
	for _, file := range files {
		for _, spec := range file.Imports {
			args = append(args, strings.Trim(spec.Path.Value, `"`))
		}
	}
	var complaints strings.Builder
	list := exec.Command("go", args...)
	list.Stderr = &complaints
	output, err := list.Output()
	require.NoError(t, err, complaints.String())
	exports := map[string]string{}
	for _, line := range strings.Split(string(output), "\n") {
		path, file, _ := strings.Cut(line, " ")
		exports[path] = file
	}
	return func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) }
}

func pages(t *testing.T) map[string]string {
	texts := map[string]string{}
	for _, pattern := range []string{"*.md", "../*.md", "../examples/*/*.md"} {
		names, err := filepath.Glob(pattern)
		require.NoError(t, err)
		require.NotEmpty(t, names)
		for _, name := range names {
			text, err := os.ReadFile(name)
			require.NoError(t, err)
			texts[name] = string(text)
		}
	}
	return texts
}

func TestCodeCompiles(t *testing.T) {
	positions := token.NewFileSet()
	var files []*ast.File
	var snippets []string
	for name, text := range pages(t) {
		for _, block := range regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(text, -1) {
			source := block[1]
			if !strings.HasPrefix(source, "package") {
				source = surroundings + source + "}"
			}
			file, err := parser.ParseFile(positions, name, source, 0)
			require.NoError(t, err)
			files = append(files, file)
			snippets = append(snippets, block[1])
		}
	}
	imports := importer.ForCompiler(positions, "gc", exportData(t, files))
	for i, file := range files {
		config := types.Config{Importer: imports, Error: func(err error) {
			assert.Contains(t, err.Error(), "not used", snippets[i]) // which a snippet may leave things
		}}
		_, _ = config.Check("snippet", positions, []*ast.File{file}, nil)
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	for name, text := range pages(t) {
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)[)#]`).FindAllStringSubmatch(text, -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(name), link[1]))
			assert.NoError(t, err, name)
		}
	}
}

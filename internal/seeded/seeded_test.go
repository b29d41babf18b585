package seeded

import (
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// sources parses the Go files of the checkout, whatever their module and their build constraints.
func sources(t *testing.T) map[string]*ast.File {
	files := map[string]*ast.File{}
	root := filepath.Join("..", "..")
	require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case filepath.Ext(path) == ".go":
			files[path], err = parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		}
		return err
	}))
	return files
}

func imports(file *ast.File, path string) bool {
	return slices.ContainsFunc(file.Imports, func(spec *ast.ImportSpec) bool { return spec.Path.Value == `"`+path+`"` })
}

// The tests of a folder are one program, so one import serves them all.
func TestEveryPackageThatImportsRapidIsSeeded(t *testing.T) {
	const self = "github.com/ampgorgonia/amp/internal/seeded"
	draws, isSeeded := map[string]bool{}, map[string]bool{}
	for path, file := range sources(t) {
		folder := filepath.Dir(path)
		if imports(file, "pgregory.net/rapid") {
			draws[folder] = true
		}
		if imports(file, self) || file.Name.Name == "seeded" {
			isSeeded[folder] = true
		}
	}
	require.NotEmpty(t, draws)
	for folder := range draws {
		assert.True(t, isSeeded[folder], "%s imports rapid, but not %s", folder, self)
	}
}

func TestNoTestDrawsFromTheGlobalSource(t *testing.T) {
	for path, file := range sources(t) {
		usesRand := imports(file, "math/rand") || imports(file, "math/rand/v2")
		if !usesRand || !strings.HasSuffix(path, "_test.go") {
			continue
		}
		ast.Inspect(file, func(n ast.Node) bool {
			if name := randFunction(n); name != "" {
				assert.True(t, strings.HasPrefix(name, "New"), "%s calls rand.%s; use seeded.Rand", path, name)
			}
			return true
		})
	}
}

// randFunction returns the name of the function of package rand that n calls, if any.
func randFunction(n ast.Node) string {
	call, ok := n.(*ast.CallExpr)
	if !ok {
		return ""
	}
	function, ok := call.Fun.(*ast.SelectorExpr)
	if !ok {
		return ""
	}
	if pkg, ok := function.X.(*ast.Ident); !ok || pkg.Name != "rand" {
		return ""
	}
	return function.Sel.Name
}

func drawn(t *testing.T) (numbers []uint64) {
	rapid.Check(t, func(t *rapid.T) { numbers = append(numbers, rapid.Uint64().Draw(t, "number")) })
	return numbers
}

func TestTheSeedChoosesTheCases(t *testing.T) {
	require.NotZero(t, Seed(), "with which rapid would pick its own")
	cases, number := drawn(t), Rand(1).Uint64()
	require.Equal(t, cases, drawn(t))
	require.Equal(t, number, Rand(1).Uint64())
	require.NotEqual(t, number, Rand(2).Uint64())

	setFlagDuring(t, seedFlag, "987654321")
	require.NotEqual(t, cases, drawn(t))
	require.NotEqual(t, number, Rand(1).Uint64())
}

func TestOnlyAFullRunTakesTheFullSamples(t *testing.T) {
	if flagIsChosen(checksFlag) {
		t.Skip("the run has chosen its number of checks")
	}
	checks := flag.Lookup(checksFlag).Value
	usual := checks.String()
	for _, c := range []struct {
		full, chosen string
		size         int
		checks       string
	}{{"", "", 1, "5"}, {"1", "", 2, usual}, {"", usual, 1, usual}} {
		t.Run("", func(t *testing.T) {
			t.Setenv("AMP_TEST_FULL", c.full)
			t.Setenv("RAPID_CHECKS", c.chosen)
			FewerChecks(t, 5)
			require.Equal(t, c.size, Size(1, 2))
			require.Equal(t, c.checks, checks.String())
		})
		require.Equal(t, usual, checks.String())
	}
}

package main

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/casting"
)

func TestRequests(t *testing.T) {
	g := G.NewGraph()
	x := G.NewMatrix(g, G.Float32, G.WithShape(5, 2), G.WithName("x"))
	w := G.NewMatrix(g, G.Float32, G.WithShape(2, 2), G.WithName("w"), G.WithInit(G.Ones()))
	model, _, err := casting.ConvertModel(G.Nodes{x}, G.Nodes{G.Must(G.Mul(x, w))})
	path := filepath.Join(t.TempDir(), "model")
	if err == nil {
		err = model.Save(path)
	}
	if err == nil {
		model, err = casting.Open(path)
	}
	if err != nil {
		t.Fatal(err)
	}
	batcher := newBatcher(model, 8)
	go batcher.work()
	defer close(batcher.requests)
	for _, c := range []struct {
		method, body string
		status       int
		want         string
	}{
		{"GET", "", 200, `"inputs":[{"batch_axis":0,"dtype":"float32","name":"x","shape":[5,2]}]`},
		{"POST", `{"x": {"shape": [1, 2], "data": [1, 2]}}`, 200, `{"output0":{"shape":[1,2],"data":[3,3]}}`},
		{"POST", `{"x": {"shape": [3, 2], "data": [1, 2, 3, 4, 5, 6]}}`, 200, `{"shape":[3,2],"data":[3,3,7,7,11,11]}`},
		{"POST", `{"x": {"shape": [1, 3], "data": [1, 2, 3]}}`, 400, "only axis 0 may change"},
		{"POST", `{"x": {"shape": [-1, -2], "data": [1, 2]}}`, 400, "do not fill"},
		{"POST", `{"x": {"shape": [1, 2], "data": [[1, 2]]}}`, 400, "a flat list"},
		{"POST", `{"x": {"shape": [1, 2], "data": [3e38, 3e38]}}`, 400, "+Inf"},
		{"POST", `{"x": {"shape": [1, 2], "data": [null, 1]}}`, 400, "null"},
		{"POST", `{"x": {"shape": [1, 2], "data": [1, 2]}} {}`, 400, "after top-level value"},
		{"POST", "\ufeff{\r\n" + `"x": {"shape": [1, 2], "data": [1, 2]}}` + "\r\n", 200, `"data":[3,3]`},
		{"POST", `{"y": {}}`, 400, "is missing"},
		{"POST", `{"x": {"data": [` + strings.Repeat("1,", 100), http.StatusRequestEntityTooLarge, "limit of 100 bytes"},
	} {
		response := httptest.NewRecorder()
		newHandler(batcher, 100).ServeHTTP(response, httptest.NewRequest(c.method, "/", strings.NewReader(c.body)))
		if response.Code != c.status || !strings.Contains(response.Body.String(), c.want) {
			t.Errorf("%s: got %d %s, want %d with %s", c.body, response.Code, response.Body, c.status, c.want)
		}
	}
}

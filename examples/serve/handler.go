package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	G "gorgonia.org/gorgonia"

	"github.com/ampgorgonia/amp/casting"
)

// newHandler describes the model at GET /, and runs it at POST /.
func newHandler(model *batcher, limit int64) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		answer(w, map[string]any{"inputs": describe(model.inputs), "outputs": describe(model.outputs)}, nil)
	})
	mux.HandleFunc("POST /{$}", func(w http.ResponseWriter, r *http.Request) {
		var request map[string]array
		text, err := io.ReadAll(transform.NewReader(http.MaxBytesReader(w, r.Body, limit), unicode.BOMOverride(transform.Nop)))
		if err == nil {
			err = json.Unmarshal(text, &request)
		}
		if err != nil {
			answer(w, nil, err)
			return
		}
		outputs, err := run(model, request)
		answer(w, outputs, err)
	})
	return mux
}

func describe(ports []casting.Port) (all []map[string]any) {
	for _, p := range ports {
		port := map[string]any{"name": p.Name, "dtype": p.Dtype.Name(), "shape": p.Shape, "batch_axis": p.BatchAxis}
		if p.VaryingAxes != nil {
			port["varying_axes"], port["max_sides"] = p.VaryingAxes, p.MaxSides
		}
		all = append(all, port)
	}
	return all
}

func run(model *batcher, request map[string]array) (map[string]array, error) {
	var inputs []G.Value
	for _, p := range model.inputs {
		given, ok := request[p.Name]
		if !ok {
			return nil, fmt.Errorf("the input %q is missing", p.Name)
		}
		value, err := given.value(p.Dtype)
		if err != nil {
			return nil, fmt.Errorf("input %q: %w", p.Name, err)
		}
		inputs = append(inputs, value)
	}
	outputs, err := model.Run(inputs...)
	if err != nil {
		return nil, err
	}
	response := map[string]array{}
	for i, p := range model.outputs {
		if response[p.Name], err = arrayOf(outputs[i]); err != nil {
			return nil, fmt.Errorf("output %q: %w", p.Name, err)
		}
	}
	return response, nil
}

func answer(w http.ResponseWriter, result any, err error) {
	w.Header().Set("Content-Type", "application/json")
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		w.WriteHeader(http.StatusRequestEntityTooLarge)
		result = map[string]string{"error": fmt.Sprintf("the request is past the limit of %d bytes", tooLarge.Limit)}
	} else if err != nil {
		w.WriteHeader(http.StatusBadRequest)
		result = map[string]string{"error": err.Error()}
	}
	_ = json.NewEncoder(w).Encode(result) // it fails only if the client has gone
}

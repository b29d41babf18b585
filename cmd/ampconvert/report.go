package main

import (
	"encoding/json"
	"fmt"
	"io"
	"text/tabwriter"
)

// row is the report on one tensor. Scripts rely on these names.
type row struct {
	Name         string  `json:"name"`
	Shape        []int   `json:"shape"`
	From         string  `json:"from"`
	To           string  `json:"to"`
	BytesBefore  int64   `json:"bytes_before"`
	Bytes        int64   `json:"bytes"`
	LargestError float64 `json:"largest_error"`
	LostToZero   int64   `json:"lost_to_zero"`
	OutOfRange   int64   `json:"out_of_range"`
}

func report(w io.Writer, rows []row, asJSON bool) error {
	var before, after int64
	for _, r := range rows {
		before, after = before+r.BytesBefore, after+r.Bytes
	}
	if asJSON {
		return json.NewEncoder(w).Encode(map[string]any{"tensors": rows, "bytes_before": before, "bytes": after})
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	// Flush returns any error of these writes.
	_, _ = fmt.Fprintln(table, "tensor\tshape\tfrom\tto\tbytes\tlargest error\tlost to zero\tout of range")
	for _, r := range rows {
		_, _ = fmt.Fprintf(table, "%q\t%v\t%s\t%s\t%d\t%.3g\t%d\t%d\n", r.Name, r.Shape, r.From, r.To, r.Bytes, r.LargestError, r.LostToZero, r.OutOfRange)
	}
	_, _ = fmt.Fprintf(table, "%d tensors, from %d to %d bytes\n", len(rows), before, after)
	return table.Flush()
}

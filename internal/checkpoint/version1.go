package checkpoint

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/state"
	"github.com/ampgorgonia/amp/internal/store"
)

// upgradeFields gives a checkpoint of format version 1 the fields and tensors of the present one.
func (s *Saved) upgradeFields() error {
	var old struct {
		state.SavedScaler
		Streak int  `json:"streak"`
		Open   bool `json:"open"`
		// Updates holds Adam's step counts, under the names of the means.
		Updates map[string]int `json:"updates"`
	}
	if err := s.file.Unseal(store.Checkpoint, &old); err != nil {
		return err
	}
	// A streak of -1 meant that a node had just been healed.
	added := map[string]any{"last_skipped": old.Streak > 0, "ran": old.Open, "streak": max(old.Streak, 0), "cured": old.Streak < 0}
	if old.Scale != 0 {
		added["scaler"] = old.SavedScaler
	}
	text, err := json.Marshal(added)
	if err != nil {
		return err
	}
	for mean, count := range old.Updates {
		s.file.Tensors = append(s.file.Tensors, store.Tensor{
			Name: strings.Replace(mean, "/mean/", "/count/", 1), Dtype: store.Dtypes[mem.F64],
			WriteTo: store.Bytes(mem.As[byte](mem.Of(mem.F64, []float64{float64(count)}))),
		})
	}
	return json.Unmarshal(text, &s.fields)
}

// NameStatistics gives names to the statistics that format version 1 has by number, if there are
// as many as norms, which must be in the order of their graph.
func (s *Saved) NameStatistics(norms []*state.Norm) {
	names := map[string]string{}
	for i, norm := range norms {
		for part, partName := range state.PartNames {
			names[fmt.Sprintf("%s%d/%s", state.NumberedPrefix, i, partName)] = state.StatisticName(part, norm.Name)
		}
	}
	var numbered []*store.Tensor
	for i, t := range s.file.Tensors {
		if strings.HasPrefix(t.Name, state.NumberedPrefix) {
			numbered = append(numbered, &s.file.Tensors[i])
		}
	}
	if len(numbered) != len(names) {
		return
	}
	for _, t := range numbered {
		t.Name = cmp.Or(names[t.Name], t.Name)
	}
}

package transformer

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"gorgonia.org/tensor"

	"github.com/ampgorgonia/amp/ampgorgonia"
	"github.com/ampgorgonia/amp/casting"
	"github.com/ampgorgonia/amp/dtypes"
)

func readConfig(folder string, config any) error {
	path := filepath.Join(folder, "config.json")
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, config); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// Load gives the weights their values from a model's folder. A file that has a head beside the model puts a prefix before their names.
func (n *Net) Load(folder, prefix string) error {
	_, err := ampgorgonia.LoadWeightsWith(folder, n.Weights, ampgorgonia.IgnoreSurplus(), ampgorgonia.Untransposed(n.Weights...))
	if err == nil {
		return nil
	}
	withPrefix := ampgorgonia.Rename(func(name string) string { return prefix + name })
	_, err = ampgorgonia.LoadWeightsWith(folder, n.Weights, ampgorgonia.IgnoreSurplus(), ampgorgonia.Untransposed(n.Weights...), withPrefix)
	return err
}

// Precision returns the options of a conversion to fp32, bf16, fp16 or fp8.
func Precision(name string) ([]casting.Option, error) {
	if name == "fp8" {
		return []casting.Option{casting.WithWeights(dtypes.Float8E4M3)}, nil
	}
	dt, ok := map[string]tensor.Dtype{"fp32": tensor.Float32, "bf16": dtypes.BFloat16, "fp16": dtypes.Float16}[name]
	if !ok {
		return nil, fmt.Errorf("the precision must be fp32, bf16, fp16 or fp8, not %q", name)
	}
	return []casting.Option{casting.WithPrecision(dt)}, nil
}

package casting

import "gorgonia.org/tensor"

func CompiledSizes(m *Model) int { return m.served.CompiledSizes() }

// Reordered names the weights that the model does not hold in row-major order.
func Reordered(m *Model) (names []string) {
	for _, w := range m.data.Weights {
		if w.Order != nil {
			names = append(names, w.Name)
		}
	}
	return names
}

func StateDtypes(m *Model) (all []tensor.Dtype) {
	for _, in := range m.data.Inputs[m.data.Given():] {
		all = append(all, in.Dtype)
	}
	return all
}

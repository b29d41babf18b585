package casting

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

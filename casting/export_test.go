package casting

func CompiledSizes(m *Model) int { return m.served.CompiledSizes() }

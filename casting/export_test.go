package casting

func CompiledSizes(m *Model) int { return len(m.resized.entries) }

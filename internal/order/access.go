package order

import (
	"slices"

	"github.com/ampgorgonia/amp/internal/kernel"
)

// Access is some bytes of a slot that a step reads or writes.
type Access struct {
	slot, start, end int
	writes           bool
	// Used leaves out the gaps between them, and the rows that a lookup passes over.
	Used int
}

// AccessesOf returns those of a step on a device.
func AccessesOf(step kernel.Step, device kernel.Device) (all []Access) {
	kernel.Visit(step, func(o kernel.Operand, writes bool) {
		low, high := o.Layout.Span()
		size := o.Type.Size()
		all = append(all, Access{o.Slot, low * size, (high + 1) * size, writes, min(high+1-low, o.Layout.Count()) * size})
	})
	to := func(o kernel.Operand) *Access {
		return &all[slices.IndexFunc(all, func(a Access) bool { return a.slot == o.Slot })]
	}
	// No layout shows the size of what the device has laid out.
	whole := func(o kernel.Operand, size int, writes bool) { *to(o) = Access{o.Slot, 0, size, writes, size} }
	switch step := step.(type) {
	case *kernel.Pack:
		whole(step.Dst, device.PackedSize(step.K, step.N, step.Round, step.Frozen), true)
	case *kernel.Gather:
		if table := to(step.Table); !step.Reversed || step.Accumulate {
			table.Used = min(table.Used, step.Picked.Layout.Count()*step.Table.Type.Size())
		}
	case *kernel.Tiled:
		whole(step.Workspace, device.(kernel.Tiler).WorkspaceSize(step), true)
	case *kernel.Fused:
		for i := 0; step.Product != nil && i < len(step.Product.Terms); i++ {
			if t := step.Product.Terms[i]; t.Packed {
				whole(t.B, device.PackedSize(t.K, step.Product.N, step.Product.Round, t.Frozen), false)
			}
		}
	}
	return all
}

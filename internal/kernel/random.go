package kernel

// Random defines the instruction Uniform. The numbers follow from an element's place in the grid,
// however a device cuts that up, since the backward pass draws a dropout mask again in a step of
// another shape.
func Random(key [2]uint32, stream, index uint32) float32 {
	h := index ^ (key[0] + stream*0x9e3779b9)
	h = (h ^ h>>16) * 0x85ebca6b
	h = (h ^ h>>13 ^ key[1] ^ stream*0x7f4a7c15) * 0xc2b2ae35
	h = (h ^ h>>16) * 0x9e3779b1
	return float32(h>>8) / (1 << 24)
}

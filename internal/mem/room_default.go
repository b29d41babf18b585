//go:build !unix

package mem

func tryMapping(int) error { return nil }

func mapMemory(size int) (data []byte, free func(), err error) {
	return As[byte](Alloc(Bytes, size)), func() {}, nil
}

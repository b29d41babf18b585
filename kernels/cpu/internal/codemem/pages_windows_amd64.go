package codemem

import "golang.org/x/sys/windows"

type pages uintptr

func mapCode(code []byte) (pages, error) {
	size := uintptr(len(code))
	at, err := windows.VirtualAlloc(0, size, windows.MEM_COMMIT|windows.MEM_RESERVE, windows.PAGE_READWRITE)
	if err != nil {
		return 0, err
	}
	if err = windows.WriteProcessMemory(windows.CurrentProcess(), at, &code[0], size, nil); err == nil {
		err = windows.VirtualProtect(at, size, windows.PAGE_EXECUTE_READ, new(uint32))
	}
	if err != nil {
		pages(at).unmap()
		return 0, err
	}
	return pages(at), nil
}

func (p pages) address() uintptr { return uintptr(p) }

func (p pages) unmap() { _ = windows.VirtualFree(uintptr(p), 0, windows.MEM_RELEASE) }

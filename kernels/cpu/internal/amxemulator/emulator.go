//go:build amxemulator && linux && amd64

// Package amxemulator lets tests run the real AMX routines on a processor that has no tiles. Their instructions
// trap there, and a signal handler carries them out. It needs the build tag amxemulator and a C compiler, and shows nothing of speed.
package amxemulator

// #cgo CFLAGS: -O3 -Wall -Werror
// #include "emulator.h"
import "C"

import (
	"errors"
	"sync"
	"unsafe"
)

var install = sync.OnceValue(func() bool { return C.amx_install() == 0 })

// Install reports whether the handler is in place. An instruction that the hardware would refuse ends the program, as it would there.
func Install() bool { return install() }

// Execute carries out one instruction on the calling thread's tiles, or says why the hardware would not. Its base
// register points at memory, and its index register is pitch.
func Execute(code, memory []byte, pitch int) error {
	if refusal := C.amx_try((*C.uint8_t)(unsafe.Pointer(&code[0])), (*C.uint8_t)(unsafe.Pointer(&memory[0])), C.long(pitch)); refusal != nil {
		return errors.New(C.GoString(refusal))
	}
	return nil
}

//go:build go1.24

package loop

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"os"
	"runtime"
	"strings"
	"sync"
	"weak"

	"github.com/ampgorgonia/amp/internal/kernel"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/asm"
	"github.com/ampgorgonia/amp/kernels/cpu/internal/codemem"
)

// routine is the machine code of a loop. Sizes and addresses are its arguments, so like steps share it.
// It is freed once no program has it.
type routine struct {
	form
	name      string
	code      codemem.Code
	constants []uint32
	slots     int
}

// routines holds those that are alive, by all that they depend on.
var routines = routineTable{all: map[string]weak.Pointer[routine]{}}

type routineTable struct {
	mutex sync.Mutex
	all   map[string]weak.Pointer[routine]
}

// get returns nil if the system gives no executable memory.
func (t *routineTable) get(out asm.Assembler, spec Spec) *routine {
	f := formOf(spec, out.Traits().Lanes)
	key := keyOf(out.Traits().Name, spec.Code, f)
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if r := t.all[key].Value(); r != nil {
		return r
	}
	machineCode, constants, slots := generate(out, spec.Code, f)
	code, err := codemem.Load(machineCode)
	if err != nil {
		return nil
	}
	r := &routine{f, fmt.Sprintf("loop_%08x", crc32.ChecksumIEEE([]byte(key))), code, constants, slots}
	t.all[key] = weak.Make(r)
	runtime.AddCleanup(r, func(code codemem.Code) { t.free(key, code) }, code)
	if strings.Contains(os.Getenv("AMP_DEBUG"), "perf") {
		tellPerf(r, len(machineCode), spec.Code)
	}
	return r
}

func (t *routineTable) free(key string, code codemem.Code) {
	code.Free()
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.all[key].Value() == nil {
		delete(t.all, key)
	}
}

func keyOf(set string, code []Instr, f form) string {
	flags := func(all ...bool) (bits byte) {
		for i, flag := range all {
			if flag {
				bits |= 1 << i
			}
		}
		return bits
	}
	key := append([]byte(set), 0, flags(f.down, f.tails))
	for _, in := range code {
		key = append(key, byte(in.Op), byte(in.Fn), byte(in.Type), flags(in.Single, in.Steady, in.Flushed))
		for _, n := range [...]int{in.X, in.Y, in.Operand, int(in.Offset), int(in.Ahead), int(math.Float32bits(in.Value))} {
			key = binary.AppendVarint(key, int64(n))
		}
	}
	return string(key)
}

// tellPerf names a routine in the file in which Linux's perf looks for generated code.
func tellPerf(r *routine, size int, code []Instr) {
	file, err := os.OpenFile(fmt.Sprintf("/tmp/perf-%d.map", os.Getpid()), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return // perf then shows addresses
	}
	line := fmt.Sprintf("%x %x %s", r.code.Address(), size, r.name)
	for _, in := range code {
		if in.Op == kernel.Map {
			line += " " + in.Fn.String()
		}
	}
	_, _ = fmt.Fprintln(file, line)
	_ = file.Close()
}

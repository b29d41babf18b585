package asm

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/ampgorgonia/amp/internal/mem"
	"github.com/ampgorgonia/amp/internal/seeded"
	f "github.com/ampgorgonia/amp/kernels/cpu/internal/formula"
)

// regs is different registers, which the wanted texts call D, X, Y, Z and W.
type regs struct{ d, x, y, z, w Reg }

// meaning is a call, and its instructions for AVX2, AVX-512 and NEON. An empty text is a call that the set does not take.
type meaning struct {
	call func(a Assembler, r regs)
	want [3]string
}

func binaryOp(op f.Op, x86, neon string) meaning {
	return meaning{func(a Assembler, r regs) { a.Apply(op, r.d, [3]Reg{r.x, r.y}) }, [3]string{x86 + " ymmD,ymmX,ymmY", x86 + " zmmD,zmmX,zmmY", neon}}
}

func arithmetic(op f.Op, x86, neon string) meaning {
	return binaryOp(op, x86, neon+" vD.4s,vX.4s,vY.4s")
}

func unaryOp(op f.Op, x86, neon string) meaning {
	return meaning{func(a Assembler, r regs) { a.Apply(op, r.d, [3]Reg{r.x}) }, [3]string{x86 + " ymmD,ymmX", x86 + " zmmD,zmmX", neon + " vD.4s,vX.4s"}}
}

func rounding(op f.Op, mode, neon string) meaning {
	m := unaryOp(op, "", neon)
	m.want[0], m.want[1] = "vroundps ymmD,ymmX,"+mode, "vrndscaleps zmmD,zmmX,"+mode
	return m
}

func shift(op f.Op, x86, neon string) meaning {
	return meaning{func(a Assembler, r regs) { a.Shift(op, r.d, r.x, 7) }, [3]string{x86 + " ymmD,ymmX,0x7", x86 + " zmmD,zmmX,0x7", neon + " vD.4s,vX.4s,#7"}}
}

func choice(relation f.Relation, x86, neon string) meaning {
	return meaning{func(a Assembler, r regs) {
		a.Choose(r.d, f.Condition[Reg]{X: r.x, Relation: relation, Y: r.y}, r.z, r.w)
	}, [3]string{
		x86 + " ymm15,ymmX,ymmY; vblendvps ymmD,ymmW,ymmZ,ymm15", x86 + " k1,zmmX,zmmY; vblendmps zmmD{k1},zmmW,zmmZ", neon + "; mov vD.16b,v31.16b",
	}}
}

func load(at Access, want ...string) meaning {
	return meaning{func(a Assembler, r regs) { a.Load(r.d, at) }, [3]string(want)}
}

func store(at Access, want ...string) meaning {
	return meaning{func(a Assembler, r regs) { a.Store(r.x, at) }, [3]string(want)}
}

const (
	yesElseNo       = "; bsl v31.16b,vZ.16b,vW.16b"
	atWords         = "add x8,x5,x4,lsl #2; "
	atHalves        = "add x8,x5,x4,lsl #1; "
	x86CopyToSlot   = "lea rbx,[rax+rcx*2]; mov r11,r10; movzx r12,[rbx+r11*2-0x2]; mov [rdx+r11*2+0x3e],r12w; dec r11; jne -4; "
	x86CopyFromSlot = "lea rbx,[rax+rcx*2]; mov r11,r10; movzx r12,[rdx+r11*2+0x3e]; mov [rbx+r11*2-0x2],r12w; dec r11; jne -4"
	neonCopyToSlot  = "add x9,x2,#0x40; subs x10,x10,#0x1; ldrh w11,[x8,x10,lsl #1]; strh w11,[x9,x10,lsl #1]; b.ne -4; "
	neonCopyBack    = "add x9,x2,#0x40; subs x10,x10,#0x1; ldrh w11,[x9,x10,lsl #1]; strh w11,[x8,x10,lsl #1]; b.ne -4"
)

var meanings = []meaning{
	arithmetic(f.Add, "vaddps", "fadd"), arithmetic(f.Sub, "vsubps", "fsub"), arithmetic(f.Mul, "vmulps", "fmul"), arithmetic(f.Div, "vdivps", "fdiv"),
	arithmetic(f.AtMost, "vminps", "fmin"), arithmetic(f.AtLeast, "vmaxps", "fmax"), arithmetic(f.AddInt, "vpaddd", "add"),
	arithmetic(f.SubInt, "vpsubd", "sub"), arithmetic(f.MulInt, "vpmulld", "mul"), arithmetic(f.MaxUint, "vpmaxud", "umax"),
	binaryOp(f.And, "vandps", "and vD.16b,vX.16b,vY.16b"), binaryOp(f.AndNot, "vandnps", "bic vD.16b,vY.16b,vX.16b"),
	binaryOp(f.Or, "vorps", "orr vD.16b,vX.16b,vY.16b"), binaryOp(f.Xor, "vxorps", "eor vD.16b,vX.16b,vY.16b"),
	{func(a Assembler, r regs) { a.Apply(f.Scale, r.d, [3]Reg{r.x, r.y}) }, [3]string{1: "vscalefps zmmD,zmmX,zmmY"}},
	unaryOp(f.Sqrt, "vsqrtps", "fsqrt"), unaryOp(f.ToInt, "vcvtps2dq", "fcvtns"), unaryOp(f.ToFloat, "vcvtdq2ps", "scvtf"),
	rounding(f.Nearest, "0x8", "frintn"), rounding(f.Floor, "0x9", "frintm"), rounding(f.Ceil, "0xa", "frintp"),
	shift(f.Left, "vpslld", "shl"), shift(f.Right, "vpsrld", "ushr"), shift(f.RightSigned, "vpsrad", "sshr"),
	choice(f.Equal, "vcmpeqps", "fcmeq v31.4s,vX.4s,vY.4s"+yesElseNo), choice(f.NotEqual, "vcmpneqps", "fcmeq v31.4s,vX.4s,vY.4s; bsl v31.16b,vW.16b,vZ.16b"),
	choice(f.Less, "vcmplt_oqps", "fcmgt v31.4s,vY.4s,vX.4s"+yesElseNo), choice(f.LessEqual, "vcmple_oqps", "fcmge v31.4s,vY.4s,vX.4s"+yesElseNo),
	choice(f.Greater, "vcmpgt_oqps", "fcmgt v31.4s,vX.4s,vY.4s"+yesElseNo), choice(f.GreaterEqual, "vcmpge_oqps", "fcmge v31.4s,vX.4s,vY.4s"+yesElseNo),
	{func(a Assembler, r regs) { a.Apply(f.FMA, r.d, [3]Reg{r.x, r.y, r.z}) }, [3]string{
		"vmovups ymmD,ymmZ; vfmadd231ps ymmD,ymmX,ymmY", "vmovups zmmD,zmmZ; vfmadd231ps zmmD,zmmX,zmmY", "mov vD.16b,vZ.16b; fmla vD.4s,vX.4s,vY.4s",
	}},
	{func(a Assembler, r regs) { a.Apply(f.FMA, r.y, [3]Reg{r.x, r.y, r.z}) }, [3]string{
		"vfmadd213ps ymmY,ymmX,ymmZ", "vfmadd213ps zmmY,zmmX,zmmZ", "mov v31.16b,vZ.16b; fmla v31.4s,vX.4s,vY.4s; mov vY.16b,v31.16b",
	}},
	{func(a Assembler, r regs) { a.Round(mem.F16, r.d, r.x) }, [3]string{
		"vcvtps2ph xmmD,ymmX,0x0; vcvtph2ps ymmD,xmmD", "vcvtps2ph ymmD,zmmX,0x0; vcvtph2ps zmmD,ymmD", "fcvtn vD.4h,vX.4s; fcvtl vD.4s,vD.4h",
	}},
	{func(a Assembler, r regs) { a.Round(mem.BF16, r.d, r.x) }, [3]string{1: "vcvtneps2bf16 ymmD,zmmX; vpmovzxwd zmmD,ymmD; vpslld zmmD,zmmD,0x10"}},
	{func(a Assembler, r regs) { a.Swap(r.d, r.x, 8) }, [3]string{1: "vshuff32x4 zmmD,zmmX,zmmX,0x4e"}},
	{func(a Assembler, r regs) { a.Swap(r.d, r.x, 4) }, [3]string{"vperm2f128 ymmD,ymmX,ymmX,0x1", "vshuff32x4 zmmD,zmmX,zmmX,0xb1"}},
	{func(a Assembler, r regs) { a.Swap(r.d, r.x, 2) }, [3]string{"vpermilps ymmD,ymmX,0x4e", "vpermilps zmmD,zmmX,0x4e", "ext vD.16b,vX.16b,vX.16b,#8"}},
	{func(a Assembler, r regs) { a.Swap(r.d, r.x, 1) }, [3]string{"vpermilps ymmD,ymmX,0xb1", "vpermilps zmmD,zmmX,0xb1", "rev64 vD.4s,vX.4s"}},
	{func(a Assembler, r regs) { a.Inside(r.d, r.z, r.w) }, [3]string{
		"vmovups ymm15,[rdx]; vblendvps ymmD,ymmW,ymmZ,ymm15", "vblendmps zmmD{k2},zmmW,zmmZ", "ldr q31,[x2]" + yesElseNo + "; mov vD.16b,v31.16b",
	}},
	{func(a Assembler, r regs) { a.Constant(r.d, 4) }, [3]string{"vbroadcastss ymmD,[rsi+0x100]", "vbroadcastss zmmD,[rsi+0x100]", "ldr qD,[x1,#256]"}},
	{func(a Assembler, r regs) { a.Spill(r.x, 3); a.Reload(r.d, 2048) }, [3]string{
		"vmovups [rdx+0xc0],ymmX; vmovups ymmD,[rdx+0x20000]", "vmovups [rdx+0xc0],zmmX; vmovups zmmD,[rdx+0x20000]",
		"str qX,[x2,#192]; mov x9,#0x0; movk x9,#0x2,lsl #16; add x8,x2,x9; ldr qD,[x8]",
	}},
	{func(a Assembler, r regs) { a.Position(r.d, 16) }, [3]string{
		"lea rbx,[rax+rcx*1+0x10]; vmovd xmmD,ebx; vpbroadcastd ymmD,xmmD; vpaddd ymmD,ymmD,[rsi]",
		"lea rbx,[rax+rcx*1+0x10]; vpbroadcastd zmmD,ebx; vpaddd zmmD,zmmD,[rsi]",
		"add x8,x5,x4; add x8,x8,#0x10; dup vD.4s,w8; ldr q31,[x1]; add vD.4s,vD.4s,v31.4s",
	}},

	load(Access{Offset: -8}, "vmovups ymmD,[rax+rcx*4-0x8]", "vmovups zmmD,[rax+rcx*4-0x8]", atWords+"mov x9,#0xfffffffffffffff8; movk x9,#0xffff,lsl #16; add x8,x8,x9; ldr qD,[x8]"),
	load(Access{Type: mem.BF16}, "vpmovzxwd ymmD,[rax+rcx*2]; vpslld ymmD,ymmD,0x10", "vpmovzxwd zmmD,[rax+rcx*2]; vpslld zmmD,zmmD,0x10", atHalves+"ldr dD,[x8]; shll vD.4s,vD.4h,#16"),
	load(Access{Single: true, Offset: 4}, "vbroadcastss ymmD,[rax+0x4]", "vbroadcastss zmmD,[rax+0x4]", "add x8,x5,#0x4; ld1r {vD.4s},[x8]"),
	load(Access{Type: mem.F16, Single: true}, "vpbroadcastw xmmD,[rax]; vcvtph2ps ymmD,xmmD", "vpbroadcastw ymmD,[rax]; vcvtph2ps zmmD,ymmD", "add x8,x5,#0x0; ld1r {vD.4h},[x8]; fcvtl vD.4s,vD.4h"),
	load(Access{Tail: true}, "vmovups ymm15,[rdx]; vmaskmovps ymmD,ymm15,[rax+rcx*4]", "vmovups zmmD{k2}{z},[rax+rcx*4]",
		atWords+"eor vD.16b,vD.16b,vD.16b; str qD,[x2,#64]; add x10,xzr,x7,lsl #1; "+neonCopyToSlot+"ldr qD,[x2,#64]"),
	load(Access{Type: mem.F16, Tail: true}, "vxorps ymm15,ymm15,ymm15; vmovups [rdx+0x40],ymm15; "+x86CopyToSlot+"vcvtph2ps ymmD,[rdx+0x40]", "vcvtph2ps zmmD{k2}{z},[rax+rcx*2]",
		atHalves+"eor vD.16b,vD.16b,vD.16b; str qD,[x2,#64]; add x10,xzr,x7; "+neonCopyToSlot+"ldr qD,[x2,#64]; fcvtl vD.4s,vD.4h"),
	store(Access{Offset: 64}, "vmovups [rax+rcx*4+0x40],ymmX", "vmovups [rax+rcx*4+0x40],zmmX", atWords+"add x8,x8,#0x40; str qX,[x8]"),
	store(Access{Single: true}, "vmovss [rax],xmmX", "vmovss [rax],xmmX", "add x8,x5,#0x0; str sX,[x8]"),
	store(Access{Tail: true}, "vmovups ymm15,[rdx]; vmaskmovps [rax+rcx*4],ymm15,ymmX", "vmovups [rax+rcx*4]{k2},zmmX", atWords+"str qX,[x2,#64]; add x10,xzr,x7,lsl #1; "+neonCopyBack),
	store(Access{Type: mem.F16, Tail: true}, "vcvtps2ph xmm15,ymmX,0x0; vmovups [rdx+0x40],ymm15; "+x86CopyFromSlot, "vcvtps2ph ymm31,zmmX,0x0; vmovdqu16 [rax+rcx*2]{k2},ymm31",
		"fcvtn v31.4h,vX.4s; "+atHalves+"str q31,[x2,#64]; add x10,xzr,x7; "+neonCopyBack),
	{func(a Assembler, r regs) { a.StoreUpper(r.x, Access{Type: mem.BF16}) }, [3]string{
		"vpsrld ymm15,ymmX,0x10; vpackusdw ymm15,ymm15,ymm15; vpermq ymm15,ymm15,0x8; vmovups [rax+rcx*2],xmm15",
		"vpsrld zmm31,zmmX,0x10; vpmovdw ymm31,zmm31; vmovups [rax+rcx*2],ymm31", "shrn v31.4h,vX.4s,#16; " + atHalves + "str d31,[x8]",
	}},
	{func(a Assembler, _ regs) { a.Prefetch(Access{}) }, [3]string{"rex prefetcht0 [rax+rcx*4]", "rex prefetcht0 [rax+rcx*4]", atWords + "prfm pldl1keep,[x8]"}},

	{func(a Assembler, _ regs) { a.Point(3); a.Down() }, [3]string{
		1: "mov r9,[rdi+0x58]; mov rax,r8; imul rax,r9; add rax,[rdi+0x50]; add rax,r9", 2: "ldr x5,[x0,#80]; ldr x6,[x0,#88]; madd x5,x3,x6,x5; add x5,x5,x6",
	}},
	{func(a Assembler, _ regs) { a.Zero(Row); a.While(Column, 1, 16, a.Down) }, [3]string{
		1: "xor r8,r8; lea rbx,[rcx+0x1]; cmp rbx,[rdi+0x18]; jg 5; add rax,r9; add rcx,0x10; lea rbx,[rcx+0x1]; cmp rbx,[rdi+0x18]; jle -5",
		2: "mov x3,#0x0; add x8,x4,#0x1; ldr x9,[x0,#24]; cmp x8,x9; b.gt 6; add x5,x5,x6; add x4,x4,#0x10; add x8,x4,#0x1; ldr x9,[x0,#24]; cmp x8,x9; b.le -6",
	}},
	{func(a Assembler, _ regs) { a.Begin(true) }, [3]string{
		"mov r10,[rdi+0x18]; and r10,0x7; imul rbx,r10,0xfffffffffffffffc; vmovups ymm15,[rsi+rbx*1+0x80]; vmovups [rdx],ymm15",
		"mov r10,[rdi+0x18]; and r10,0xf; imul rbx,r10,0xfffffffffffffffc; vmovups zmm31,[rsi+rbx*1+0x80]; vptestmd k2,zmm31,zmm31",
		"ldr x7,[x0,#24]; and x7,x7,#0x3; sub x8,x1,x7,lsl #2; ldr q31,[x8,#128]; str q31,[x2]",
	}},
}

var (
	instruction = regexp.MustCompile(`(?m)^ *([0-9a-f]+):\t(.*?)\s*(//.*)?$`)
	noise       = regexp.MustCompile(`[A-Z]+ PTR |\{evex\} `)
	jump        = regexp.MustCompile(`^(j\w+|b\.\w+) 0x([0-9a-f]+)$`)
)

// disassemble gives a jump's target as the number of instructions from the one after it.
func disassemble(t *testing.T, code []byte, command ...string) (lines []string) {
	if _, err := exec.LookPath(command[0]); err != nil {
		t.Skip(err)
	}
	path := filepath.Join(t.TempDir(), "code")
	require.NoError(t, os.WriteFile(path, code, 0o600))
	text, err := exec.Command(command[0], append(command[1:], "-D", "-b", "binary", "--no-show-raw-insn", path)...).Output()
	require.NoError(t, err)
	found, numbers := instruction.FindAllStringSubmatch(string(text), -1), map[string]int{}
	for i, match := range found {
		numbers[match[1]] = i
	}
	for i, match := range found {
		line := strings.ReplaceAll(strings.Join(strings.Fields(noise.ReplaceAllString(match[2], "")), " "), ", ", ",")
		if parts := jump.FindStringSubmatch(line); parts != nil {
			line = fmt.Sprint(parts[1], " ", numbers[parts[2]]-i-1)
		}
		lines = append(lines, line)
	}
	return lines
}

func TestADisassemblerReadsTheCodeAsMeant(t *testing.T) {
	x86, arm := []string{"x86_64-linux-gnu-objdump", "-m", "i386:x86-64", "-M", "intel"}, []string{"aarch64-linux-gnu-objdump", "-m", "aarch64"}
	for set, target := range []struct {
		Assembler
		command []string
		end     string
	}{{AVX2(), x86, "vzeroupper; ret"}, {AVX512BF16(), x86, "vzeroupper; ret"}, {NEON(), arm, "ret"}} {
		t.Run(target.Traits().Name, func(t *testing.T) {
			var want []string
			for trial := range 40 {
				n := seeded.Rand(uint64(trial)).Perm(target.Traits().Registers)
				named := strings.NewReplacer("D", strconv.Itoa(n[0]), "X", strconv.Itoa(n[1]), "Y", strconv.Itoa(n[2]), "Z", strconv.Itoa(n[3]), "W", strconv.Itoa(n[4]))
				for _, m := range meanings {
					if m.want[set] != "" {
						m.call(target, regs{n[0], n[1], n[2], n[3], n[4]})
						want = append(want, strings.Split(named.Replace(m.want[set]), "; ")...)
					}
				}
			}
			want = append(want, strings.Split(target.end, "; ")...)
			got := disassemble(t, target.End(), target.command...)
			for i := range min(len(got), len(want)) {
				require.Equal(t, want[i], got[i], "after %q", got[max(0, i-3):i])
			}
			require.Len(t, got, len(want))
		})
	}
}

//go:build !purego

#include "textflag.h"

TEXT ·call(SB), NOSPLIT|NOFRAME, $0-32
	MOVD code+0(FP), R3
	MOVD args+8(FP), R0
	MOVD constants+16(FP), R1
	MOVD room+24(FP), R2
	JMP  (R3)

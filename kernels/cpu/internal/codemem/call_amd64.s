//go:build !purego

#include "textflag.h"

TEXT ·call(SB), NOSPLIT|NOFRAME, $0-32
	MOVQ code+0(FP), AX
	MOVQ args+8(FP), DI
	MOVQ constants+16(FP), SI
	MOVQ room+24(FP), DX
	JMP  AX

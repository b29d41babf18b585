//go:build !purego

#include "textflag.h"

TEXT ·caller(SB), NOSPLIT, $0-8
	MOVQ (TLS), AX
	MOVQ AX, ret+0(FP)
	RET

#include "go_asm.h"
#include "textflag.h"

// The kernel calls this with the signal's siginfo_t in SI, and restores all registers afterwards.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	MOVQ ·handlerFD(SB), DI
	MOVQ $const_infoBytes, DX
	MOVQ $1, AX // write
	SYSCALL
	RET

TEXT ·handlerAddress(SB), NOSPLIT, $0-8
	LEAQ handler<>(SB), AX
	MOVQ AX, ret+0(FP)
	RET

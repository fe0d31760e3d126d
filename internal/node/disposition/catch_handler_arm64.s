#include "go_asm.h"
#include "textflag.h"

// The kernel calls this with the signal's siginfo_t in R1, and restores all registers afterwards.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	MOVD ·handlerFD(SB), R0
	MOVD $const_infoBytes, R2
	MOVD $64, R8 // write
	SVC
	RET

TEXT ·handlerAddress(SB), NOSPLIT, $0-8
	MOVD $handler<>(SB), R0
	MOVD R0, ret+0(FP)
	RET

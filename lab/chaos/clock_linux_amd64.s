#include "textflag.h"

#define SYS_clock_gettime 228

// This stands in for the vDSO's clock_gettime: DI names the clock, and SI the result.
TEXT steppedClock<>(SB), NOSPLIT|NOFRAME, $0
	MOVL  $SYS_clock_gettime, AX
	SYSCALL
	TESTL DI, DI // CLOCK_REALTIME is 0
	JNE   done
	MOVQ  ·clockOffset(SB), CX
	ADDQ  CX, (SI)

done:
	RET

TEXT ·divertClock(SB), NOSPLIT, $0-0
	LEAQ steppedClock<>(SB), AX
	MOVQ AX, runtime·vdsoClockgettimeSym(SB)
	RET

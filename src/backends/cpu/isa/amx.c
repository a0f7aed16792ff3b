// Compiles the AMX GEMM of amx.h with the real instructions. tests/kernels/emulated_amx.c compiles it with emulated
// ones.
#ifdef __x86_64__
#include "backends/cpu/isa/amx.h"

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

// Linux saves the AMX registers only for a process that has asked for them with arch_prctl().
bool amx_is_usable(void) {
    enum { TILES_AND_INT8 = 3 << 24, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
    return (edx & TILES_AND_INT8) == TILES_AND_INT8 && syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#endif

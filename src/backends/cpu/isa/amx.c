// Compiles the AMX GEMM of amx.h with the real instructions. tests/kernels/emulated_amx.c compiles it with emulated
// ones.
#ifdef __x86_64__
#include "backends/cpu/isa/amx.h"

#include <cpuid.h>

#include "base/os.h"

bool amx_is_usable(void) {
    enum { TILES_AND_INT8 = 3 << 24 };
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
    return (edx & TILES_AND_INT8) == TILES_AND_INT8 && os_request_amx();
}
#endif

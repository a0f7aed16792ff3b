// Emulates AMX's instructions in software, following Intel's manual. A test that links this file in place of amx.c runs
// the real kernels of amx.h on any CPU with AVX-512.
#ifdef __x86_64__
#include <immintrin.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { REGISTERS = 8, ROWS = 16, ROW_SIZE = 64 };

static _Thread_local bool is_configured;
static _Thread_local __m512i registers[REGISTERS][ROWS];

// Returns a register's rows. It aborts where the hardware would fault.
static __m512i *rows_of(int number) {
    if (!is_configured || number >= REGISTERS) {
        abort();
    }
    return registers[number];
}

// Emulates ldtilecfg for eight full-size registers only. The palette is at byte 0, the 16-bit row sizes start at byte
// 16, and the row counts at byte 48.
static void configure(const void *shapes) {
    uint8_t whole[64] = {1};
    for (size_t i = 0; i < REGISTERS; i++) {
        whole[16 + 2 * i] = ROW_SIZE;
        whole[48 + i] = ROWS;
    }
    is_configured = memcmp(shapes, whole, sizeof whole) == 0;
    memset(registers, 0, sizeof registers);
}

static void load_rows(int to, const void *from, size_t stride) {
    for (size_t row = 0; row < ROWS; row++) {
        memcpy(rows_of(to) + row, (const char *)from + row * stride, ROW_SIZE);
    }
}

static void store_rows(int from, void *to, size_t stride) {
    for (size_t row = 0; row < ROWS; row++) {
        memcpy((char *)to + row * stride, rows_of(from) + row, ROW_SIZE);
    }
}

// Returns the even or the odd bytes, widened to int16.
static __m512i widen_bytes(__m512i bytes, bool are_odd, bool are_signed) {
    const __m512i on_top = are_odd ? bytes : _mm512_slli_epi16(bytes, 8);
    return are_signed ? _mm512_srai_epi16(on_top, 8) : _mm512_srli_epi16(on_top, 8);
}

// Emulates tdpb*d: to[m][n] += the sum over k of the dot product of the four bytes of a[m][k] and of b[k][n].
static void add_products(int to, int a, bool a_is_signed, int b, bool b_is_signed) {
    if (to == a || to == b || a == b) {
        abort();
    }
    __m512i *sums = rows_of(to);
    for (int odd = 0; odd < 2; odd++) {
        __m512i right[ROWS];
        for (size_t k = 0; k < ROWS; k++) {
            right[k] = widen_bytes(rows_of(b)[k], odd, b_is_signed);
        }
        for (size_t m = 0; m < ROWS; m++) {
            const __m512i left = widen_bytes(rows_of(a)[m], odd, a_is_signed);
            __m512i sum = sums[m];
            for (int k = 0; k < ROWS; k++) {
                const __m512i word = _mm512_permutexvar_epi32(_mm512_set1_epi32(k), left);
                sum = _mm512_add_epi32(sum, _mm512_madd_epi16(word, right[k]));
            }
            sums[m] = sum;
        }
    }
}

#undef _tile_zero
#undef _tile_loadd
#undef _tile_stream_loadd
#undef _tile_stored
#undef _tile_dpbssd
#undef _tile_dpbsud
#undef _tile_dpbusd
#undef _tile_dpbuud
#define _tile_loadconfig configure
#define _tile_release() (is_configured = false)
#define _tile_zero(to) memset(rows_of(to), 0, sizeof registers[0])
#define _tile_loadd load_rows
#define _tile_stream_loadd load_rows
#define _tile_stored store_rows
#define _tile_dpbssd(to, a, b) add_products(to, a, true, b, true)
#define _tile_dpbsud(to, a, b) add_products(to, a, true, b, false)
#define _tile_dpbusd(to, a, b) add_products(to, a, false, b, true)
#define _tile_dpbuud(to, a, b) add_products(to, a, false, b, false)

#include "backends/cpu/isa/amx.h"

bool amx_is_usable(void) {
    return true;
}
#endif

// Run-time dispatch. Every instruction set of this architecture is compiled in (see isa/); this file detects which
// ones the CPU can run, lists them from the fastest down, and picks the one that the user named, or else the first.
#include "backends/cpu/internal.h"

#include <stdio.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "backends/cpu/cpu.h"
#include "base/os.h"
#include "base/thread_pool.h"

struct probe {
    struct cpu_report report;
    enum precision precision;
    bool asks_for_amx; // asking Linux for AMX enlarges the signal frames of the whole process
    struct isa isas[CPU_MAX_ISAS];
};

static void append_word(char *text, size_t size, const char *separator, const char *word) {
    const size_t used = strlen(text);
    snprintf(text + used, size - used, "%s%s", used ? separator : "", word);
}

static void add_isa(struct probe *probe, struct isa isa) {
    probe->isas[probe->report.isa_count] = isa;
    probe->report.isas[probe->report.isa_count++] = isa.name;
}

static inline bool note_feature(struct probe *probe, const char *feature, bool present) {
    if (present) {
        append_word(probe->report.features, sizeof probe->report.features, " ", feature);
    }
    return present;
}

#if defined(__x86_64__)
// __builtin_cpu_supports() also checks that the operating system saves the feature's registers.
#define NOTE_FEATURE(probe, feature) note_feature((probe), feature, __builtin_cpu_supports(feature))

static void probe_architecture(struct probe *probe) {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    __get_cpuid(1, &eax, &ebx, &ecx, &edx);
    bool avx2 = NOTE_FEATURE(probe, "avx2");
    avx2 &= NOTE_FEATURE(probe, "fma");
    avx2 &= note_feature(probe, "f16c", ecx & bit_F16C);
    bool avx512 = NOTE_FEATURE(probe, "avx512f");
    avx512 &= NOTE_FEATURE(probe, "avx512bw");
    const bool vnni = NOTE_FEATURE(probe, "avx512vnni");
    const bool amx = avx512 && probe->asks_for_amx && note_feature(probe, "amx-int8", amx_is_usable());
    if (avx2 && avx512) {
        const struct gemm_kernels *best = vnni ? &vnni_gemm : &avx512_gemm;
        if (amx) {
            add_isa(probe,
                    (struct isa){"amx", &avx512_kernels, probe->precision == PRECISION_DEFAULT ? &amx_gemm : best,
                                 vnni ? vnni_attend : NULL});
        }
        // The zen4 kernels run wherever there is VNNI, but are slower on Intel's cores.
        const bool is_amd = __builtin_cpu_is("amd");
        if (vnni && is_amd) {
            add_isa(probe, (struct isa){"zen4", &avx512_kernels, &zen4_gemm, vnni_attend});
        }
        if (vnni) {
            add_isa(probe, (struct isa){"avx512", &avx512_kernels, best, vnni_attend});
        }
        if (vnni && !is_amd) {
            add_isa(probe, (struct isa){"zen4", &avx512_kernels, &zen4_gemm, vnni_attend});
        }
        add_isa(probe, (struct isa){"avx512bw", &avx512_kernels, &avx512_gemm, NULL});
    }
    if (avx2) {
        add_isa(probe, (struct isa){"avx2", &avx2_kernels, &avx2_gemm, avx2_kernels.attend});
    }
}
#elif defined(__aarch64__)
static void probe_architecture(struct probe *probe) {
    if (note_feature(probe, "neon", os_has_neon())) {
        add_isa(probe, (struct isa){"neon", &neon_kernels, &neon_gemm, NULL});
    }
}
#else
static void probe_architecture(struct probe *probe) {
    (void)probe;
}
#endif

static struct probe probe_cpu(enum precision precision, bool asks_for_amx) {
    struct probe probe = {.precision = precision, .asks_for_amx = asks_for_amx};
    probe_architecture(&probe);
    add_isa(&probe, (struct isa){"generic", &generic_kernels, &generic_gemm, NULL});
    return probe;
}

unsigned default_thread_count(void) {
    return (unsigned)min_size(os_cpu_count(""), THREAD_POOL_MAX_THREADS);
}

struct cpu_report cpu_describe(void) {
    struct cpu_report report = probe_cpu(PRECISION_DEFAULT, true).report;
    report.threads = default_thread_count();
    return report;
}

bool isa_choose(struct isa *isa, const char *name, enum precision precision, struct error *error) {
    const struct probe probe = probe_cpu(precision, !name || strcmp(name, "avx512") != 0);
    char available[64] = "";
    for (size_t i = 0; i < probe.report.isa_count; i++) {
        if (!name || strcmp(name, probe.report.isas[i]) == 0) {
            *isa = probe.isas[i];
            return true;
        }
        append_word(available, sizeof available, ", ", probe.report.isas[i]);
    }
    return FAIL(error, ERROR_USAGE, "the instruction set \"%.40s\" is not available on this CPU; choose one of: %s",
                name, available);
}

#include "backends/cpu/isa.h"

#include <stdio.h>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "backends/cpu/cpu.h"
#include "base/machine.h"
#include "base/thread_pool.h"

struct survey {
    struct cpu_report report;
    enum precision precision;
    bool asks_for_amx; // which enlarges the signal frames of the whole process
    struct isa isas[CPU_MAX_ISAS];
};

static void append_word(char *text, size_t size, const char *separator, const char *word) {
    const size_t used = strlen(text);
    snprintf(text + used, size - used, "%s%s", used ? separator : "", word);
}

static void offer(struct survey *survey, const char *name, const struct kernels *kernels,
                  const struct products *products) {
    survey->isas[survey->report.isa_count] = (struct isa){name, kernels, products};
    survey->report.isas[survey->report.isa_count++] = name;
}

static inline bool note(struct survey *survey, const char *feature, bool present) {
    if (present) {
        append_word(survey->report.features, sizeof survey->report.features, " ", feature);
    }
    return present;
}

#if defined(__x86_64__)
// The compiler's test also asks whether the operating system saves the registers.
#define NOTE(survey, feature) note((survey), feature, __builtin_cpu_supports(feature))

static void survey_architecture(struct survey *survey) {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    __get_cpuid(1, &eax, &ebx, &ecx, &edx);
    bool avx2 = NOTE(survey, "avx2");
    avx2 &= NOTE(survey, "fma");
    avx2 &= note(survey, "f16c", ecx & bit_F16C);
    bool avx512 = NOTE(survey, "avx512f");
    avx512 &= NOTE(survey, "avx512bw");
    const bool vnni = NOTE(survey, "avx512vnni");
    const bool amx = avx512 && survey->asks_for_amx && note(survey, "amx-int8", amx_is_usable());
    if (avx2 && avx512) {
        const struct products *best = vnni ? &vnni_products : &avx512_products;
        if (amx) {
            offer(survey, "amx", &avx512_kernels, survey->precision == PRECISION_DEFAULT ? &amx_products : best);
        }
        if (vnni) {
            offer(survey, "avx512", &avx512_kernels, best);
        }
        offer(survey, "avx512bw", &avx512_kernels, &avx512_products);
    }
    if (avx2) {
        offer(survey, "avx2", &avx2_kernels, &avx2_products);
    }
}
#elif defined(__aarch64__)
static void survey_architecture(struct survey *survey) {
    if (note(survey, "neon", getauxval(AT_HWCAP) & HWCAP_ASIMD)) {
        offer(survey, "neon", &neon_kernels, &neon_products);
    }
}
#else
static void survey_architecture(struct survey *survey) {
    (void)survey;
}
#endif

static struct survey survey_cpu(enum precision precision, bool asks_for_amx) {
    struct survey survey = {.precision = precision, .asks_for_amx = asks_for_amx};
    survey_architecture(&survey);
    offer(&survey, "generic", &generic_kernels, &generic_products);
    return survey;
}

unsigned default_thread_count(void) {
    return (unsigned)min_size(machine_cpu_count(""), THREAD_POOL_MAX_THREADS);
}

struct cpu_report cpu_describe(void) {
    struct cpu_report report = survey_cpu(PRECISION_DEFAULT, true).report;
    report.threads = default_thread_count();
    return report;
}

bool isa_choose(struct isa *isa, const char *name, enum precision precision, struct error *error) {
    const struct survey survey = survey_cpu(precision, !name || strcmp(name, "avx512") != 0);
    char available[64] = "";
    for (size_t i = 0; i < survey.report.isa_count; i++) {
        if (!name || strcmp(name, survey.report.isas[i]) == 0) {
            *isa = survey.isas[i];
            return true;
        }
        append_word(available, sizeof available, ", ", survey.report.isas[i]);
    }
    return FAIL(error, ERROR_USAGE, "the instruction set \"%.40s\" is not available on this CPU; choose one of: %s",
                name, available);
}

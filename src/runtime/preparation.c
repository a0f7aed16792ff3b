#include "runtime/preparation.h"

#include "base/clock.h"
#include "base/interrupt.h"
#include "base/numbers.h"
#include "models/common/window.h"
#include "protocol/response.h"

// ---- One body

enum { BODY_MAX_BYTES = 256 << 20, BODY_MAX_LABEL_BYTES = 16 << 20 };

static bool check_total(size_t total, size_t limit, const char *unit, struct error *error) {
    return total <= limit ||
           FAIL(error, ERROR_TOO_MANY_TOKENS,
                "The states up to this one come to %zu %s, and the limit for one body is %zu. Send fewer at a time.",
                total, unit, limit);
}

bool body_totals_add(struct body_totals *totals, const struct decision *decision, const struct call_images *images,
                     const struct layout *layout, struct error *error) {
    for (size_t i = 0; i < decision->plan.segment_count; i++) {
        totals->tokens += decision->plan.segments[i].length;
        totals->picks += decision->plan.segments[i].pick_count;
    }
    totals->word_labels += decision->word_labels;
    totals->bytes += arena_size(decision->arena);
    // Without spans, the limit on options bounds the picks.
    return check_total(totals->tokens, REQUEST_MAX_TOKENS, "tokens", error) &&
           check_total(totals->word_labels ? totals->picks : 0, REQUEST_MAX_PIECES, "vectors from the model", error) &&
           check_total(totals->word_labels, REQUEST_MAX_WORD_LABELS, "pairs of a word and a label", error) &&
           check_total(totals->bytes, BODY_MAX_BYTES, "bytes of prepared prompts", error) &&
           images_add_to_totals(&totals->images, images, layout, error);
}

bool body_check_labels(size_t *bytes, const struct decision *decision, struct error *error) {
    *bytes += protocol_label_bytes(decision->request, &decision->answers);
    return *bytes <= BODY_MAX_LABEL_BYTES ||
           FAIL(error, ERROR_TOO_MANY_TOKENS,
                "The sets and spans would take more than %d MiB, the limit for one response. Send less text or fewer "
                "questions at a time, or raise the spans' threshold.",
                BODY_MAX_LABEL_BYTES >> 20);
}

// ---- All calls

enum {
    BUDGET_BYTES = 1 << 30,
    // Large bodies leave a quarter of the budget to small ones.
    SMALL_BODY_SIZE = 64 << 10,
    LARGE_BODIES_BYTES = BUDGET_BYTES / 4 * 3,
    // A small body can ask for the most tokens. A JSON tree, or the merging of a long word, takes many times its text.
    LEAST_ESTIMATE = REQUEST_MAX_TOKENS * sizeof(int32_t),
    ESTIMATE_FACTOR = 32,
    MOST_ESTIMATE = LARGE_BODIES_BYTES / 2,
};

static const double wait_seconds = 0.02;

void preparation_budget_init(struct preparation_budget *budget) {
    *budget = (struct preparation_budget){.lock = PTHREAD_MUTEX_INITIALIZER};
    clock_condition_init(&budget->changed);
}

bool preparation_begin(size_t *charge, struct preparation_budget *budget, size_t body_size, struct error *error) {
    const size_t estimate = min_size(LEAST_ESTIMATE + ESTIMATE_FACTOR * body_size, MOST_ESTIMATE);
    const size_t limit = body_size <= SMALL_BODY_SIZE ? BUDGET_BYTES : LARGE_BODIES_BYTES;
    do {
        pthread_mutex_lock(&budget->lock);
        const bool fits = budget->charged + estimate <= limit;
        const bool may_fit_soon = budget->preparing_count > 0;
        if (fits) {
            budget->charged += *charge = estimate;
            budget->preparing_count++;
        } else if (may_fit_soon) {
            clock_wait_until(&budget->changed, &budget->lock, clock_now() + wait_seconds);
        }
        pthread_mutex_unlock(&budget->lock);
        if (fits || !may_fit_soon) {
            return fits || FAIL(error, ERROR_OVERLOADED,
                                "The requests in flight take their %zu MiB of memory: try again shortly", limit >> 20);
        }
    } while (interrupt_check(error));
    return false;
}

void preparation_end(size_t *charge, struct preparation_budget *budget, size_t held_bytes) {
    pthread_mutex_lock(&budget->lock);
    budget->charged = budget->charged - *charge + held_bytes;
    budget->preparing_count--;
    pthread_cond_signal(&budget->changed);
    pthread_mutex_unlock(&budget->lock);
    *charge = held_bytes;
}

void preparation_refund(struct preparation_budget *budget, size_t charge) {
    pthread_mutex_lock(&budget->lock);
    budget->charged -= charge;
    pthread_mutex_unlock(&budget->lock);
}

// The fields of Decider's own server, for --extras.
#include "models/common/extras.h"

#include "models/common/decoder/progress.h"
#include "models/decider/decider.h"
#include "json/print.h"

// Each level's own probability of "yes", of which the answer holds only the shares.
static bool add_fits(struct answer *answer, size_t count, double mass, struct arena *arena) {
    struct bytes json = {0};
    for (size_t i = 0; i < count; i++) {
        bytes_printf(&json, "%c\"%zu\":", i ? ',' : '{', i);
        json_print_number(&json, answer->probabilities[i] * mass, 9);
    }
    bytes_append_char(&json, '}');
    const bool ok = !json.failed && extras_add_json(&answer->extras, arena, "level_fit", bytes_str(&json)) &&
                    extras_add_number(&answer->extras, arena, "fit_mass", mass);
    bytes_free(&json);
    return ok;
}

bool decider_add_extras(struct decision *decision, const struct layout *layout, const struct route *route) {
    (void)layout;
    (void)route;
    const struct progress *progress = decision->progress;
    struct arena *arena = decision->arena;
    bool ok = true;
    for (size_t i = 0; ok && i < decision->request->question_count; i++) {
        const struct question *question = &decision->request->questions[i];
        const struct asked *asked = &progress->questions[i];
        struct answer *answer = &decision->answers.items[i];
        const size_t count = question->option_count;
        ok = question->kind == QUESTION_NOUL ||
             (extras_add_number(&answer->extras, arena, "p_max", top_probability(answer->probabilities, count)) &&
              extras_add_number(&answer->extras, arena, "certainty", entropy_certainty(answer->probabilities, count)) &&
              (!asked->question_prompt.is_one_by_one || answer->is_calibrated ||
               add_fits(answer, count, asked->fit_mass, arena)));
    }
    return ok;
}

// The fields of Laya's own server, for --extras. Its act head reads the first token's row beside the options' logits,
// so the network then gives vectors: for each option a piece that starts with its logit, and then that row.
#include "models/common/extras.h"

#include <math.h>

#include "base/numbers.h"
#include "models/common/files.h"
#include "models/common/softmax.h"
#include "models/laya/laya.h"
#include "json/print.h"

enum { ACT_HIDDEN = 256, ACT_FEATURES = 4, MAX_ACTIONS = 64 };

void laya_declare_action(struct laya_action *action, struct net_spec *net, struct settings_scope config) {
    const struct json *costs = settings_child(config, "act_costs").object;
    action->width = net->modernbert.width;
    action->count = (costs ? costs->count : 0) + 1;
    if (action->count > MAX_ACTIONS) {
        settings_refuse(config, "act_costs", "and may name at most %d actions", MAX_ACTIONS - 1);
    }
    struct head_spec *head = &net->head;
    head->projections[0] = (struct head_projection){.norm = head->steps[0].name,
                                                    .epsilon = head->steps[0].epsilon,
                                                    .hidden = {head->steps[1].name, action->width, true},
                                                    .activation = head->steps[1].activation,
                                                    .outputs = {{"scorer.3", 1, true}}};
    head->projection_count = 1;
    head->step_count = 0;
    head->table = head->table_bias = NULL;
}

bool laya_read_weights(struct layout *layout, const struct weights *weights, struct arena *arena, struct error *error) {
    struct laya_action *action = ((const struct laya *)layout->details)->action;
    if (!action) {
        return true;
    }
    const struct host_tensor tensors[] = {
        {&action->hidden, "0.weight", ACT_HIDDEN * (action->width + ACT_FEATURES)},
        {&action->hidden_bias, "0.bias", ACT_HIDDEN},
        {&action->output, "2.weight", action->count * ACT_HIDDEN},
        {&action->output_bias, "2.bias", action->count},
    };
    return files_read_tensors(tensors, COUNT_OF(tensors), "act_head.", weights, arena, error);
}

bool laya_read_first_token(struct segment *row, const struct laya_action *action, struct arena *arena) {
    const uint32_t options = row->read_count;
    const uint32_t pieces = (uint32_t)divide_up(action->width, PIECE_VALUES);
    uint32_t *reads = ARENA_NEW(arena, uint32_t, options + 1);
    struct pick *picks = ARENA_NEW(arena, struct pick, options + pieces);
    if (!reads || !picks) {
        return false;
    }
    memcpy(reads + 1, row->reads, options * sizeof *reads);
    for (uint32_t i = 0; i < options + pieces; i++) {
        picks[i] = i < options ? (struct pick){i + 1, 0} : (struct pick){0, 1 + i - options};
    }
    row->reads = reads;
    row->read_count = options + 1;
    row->picks = picks;
    row->pick_count = options + pieces;
    return true;
}

// How sure the untempered logits are, and of how many options.
static void describe_logits(float features[ACT_FEATURES], const float *logits, size_t count) {
    double shares[QUESTION_MAX_OPTIONS] = {0};
    for (size_t i = 0; i < count; i++) {
        shares[i] = logits[i];
    }
    softmax(shares, count, 1);
    double first = 0;
    double second = 0;
    for (size_t i = 0; i < count; i++) {
        second = fmax(second, fmin(first, shares[i]));
        first = fmax(first, shares[i]);
    }
    features[0] = (float)first;
    features[1] = (float)(first - second);
    features[2] = (float)(1 - entropy_certainty(shares, count));
    features[3] = (float)max_size(count, 2) / QUESTION_MAX_OPTIONS;
}

const float *laya_unpack_row(float *logits, const float **act_input, const float *pieces, size_t option_count,
                             const struct laya_action *action, struct arena *arena) {
    for (size_t i = 0; i < option_count; i++, pieces += PIECE_VALUES) {
        logits[i] = *pieces;
    }
    if (act_input) {
        float *input = ARENA_NEW(arena, float, action->width + ACT_FEATURES);
        if (!input) {
            return NULL;
        }
        memcpy(input, pieces, action->width * sizeof *input);
        describe_logits(input + action->width, logits, option_count);
        *act_input = input;
    }
    return pieces + round_up(action->width, PIECE_VALUES);
}

static double act_probability(const struct laya_action *action, const float *input) {
    const size_t inputs = action->width + ACT_FEATURES;
    double logits[MAX_ACTIONS] = {0};
    for (size_t unit = 0; unit < ACT_HIDDEN; unit++) {
        double sum = action->hidden_bias[unit];
        for (size_t i = 0; i < inputs; i++) {
            sum += (double)action->hidden[unit * inputs + i] * input[i];
        }
        const double activated = sum / 2 * (1 + erf(sum * M_SQRT1_2));
        for (size_t i = 0; i < action->count; i++) {
            logits[i] += action->output[i * ACT_HIDDEN + unit] * activated;
        }
    }
    for (size_t i = 0; i < action->count; i++) {
        logits[i] += action->output_bias[i];
    }
    softmax(logits, action->count, 1);
    return logits[0];
}

static bool add_to_answer(struct decision *decision, const struct laya_action *action, size_t question) {
    struct answer *answer = &decision->answers.items[question];
    const size_t count = decision->request->questions[question].option_count;
    struct bytes json = {0};
    bytes_append(&json, STR("{\"act_probability\":"));
    json_print_number(&json, act_probability(action, laya_act_input(decision, question)), 9);
    bytes_append_char(&json, '}');
    const bool ok = !json.failed &&
                    extras_add_number(&answer->extras, decision->arena, "answer_confidence",
                                      top_probability(answer->probabilities, count)) &&
                    extras_add_json(&answer->extras, decision->arena, "action", bytes_str(&json));
    bytes_free(&json);
    return ok;
}

bool laya_add_extras(struct decision *decision, const struct layout *layout, const struct route *route) {
    const struct laya *laya = layout->details;
    for (size_t i = 0; i < decision->request->question_count; i++) {
        if (!add_to_answer(decision, laya->action, i)) {
            return false;
        }
    }
    if (!route->reason) {
        return true;
    }
    const char *json =
        arena_printf(decision->arena, "{\"model\":\"%s\",\"reason\":\"%s\"}", route->name, route->reason);
    return json && extras_add_json(&decision->answers.extras, decision->arena, "routing", str_of(json));
}

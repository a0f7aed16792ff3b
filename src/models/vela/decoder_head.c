#include "models/vela/decoder_head.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "models/common/files.h"
#include "models/common/vectors.h"

enum { PAIR_VALUES = PAIR_PIECES * PIECE_VALUES, MAX_SLOTS = 4096 };

static const float norm_epsilon = 1e-5F;

static struct head_projection pair_of(const char *norm, const char *dot, const char *mlp, size_t width, bool mlp_bias) {
    return (struct head_projection){
        .norm = norm, .epsilon = norm_epsilon, .outputs = {{dot, width, false}, {mlp, width, mlp_bias}}};
}

// A word's mean over the block is taken after the projections, which are linear, and so their bias is added after it.
void decoder_head_open(struct decoder_head *head, struct net_spec *net, struct settings_scope config, bool has_broad) {
    static const char *const unused[] = {"head.scalar.", "set_bias", "span2.", "span_broad.", NULL};
    const struct settings_scope span = settings_child(config, "span_head");
    head->width = net->qwen35.width;
    head->option_width = settings_size(config, "head_dim", PIECE_VALUES, 1, PIECE_VALUES);
    head->span_width = settings_size(span, "d", PIECE_VALUES, 1, PIECE_VALUES);
    head->slot_count = settings_size(span, "slots", 64, 1, MAX_SLOTS);
    head->span_head_count = has_broad ? 2 : 1;
    net->unused = unused;
    net->head = (struct head_spec){
        .projections = {pair_of("head.candidate_norm", "head.key", "head.candidate_mlp", head->option_width, true),
                        pair_of("head.query_norm", "head.query", "head.query_mlp", head->option_width, false),
                        pair_of("span2.wn", "span2.K", "span2.M", head->span_width, false),
                        pair_of("span_broad.wn", "span_broad.K", "span_broad.M", head->span_width, false)},
        .projection_count = 2 + head->span_head_count,
    };
    head->first_row_piece = head_first_piece(&net->head, net->head.projection_count, 0);
    head->row_pieces = divide_up(head->width, PIECE_VALUES);
}

bool decoder_head_read_weights(struct decoder_head *head, const struct weights *weights, struct arena *arena,
                               struct error *error) {
    const struct host_tensor own[] = {{&head->scalar, "head.scalar.weight", head->option_width},
                                      {&head->set_bias, "set_bias", 1}};
    bool ok = files_read_tensors(own, COUNT_OF(own), "", weights, arena, error);
    for (size_t i = 0; ok && i < head->span_head_count; i++) {
        struct span_weights *span = &head->spans[i];
        const struct host_tensor tensors[] = {
            {&span->label_norm, "ln.weight", head->width},
            {&span->label_norm_bias, "ln.bias", head->width},
            {&span->slots, "slot.weight", head->slot_count * head->width},
            {&span->queries, "Q.weight", head->span_width * head->width},
            {&span->mixers, "N.weight", head->span_width * head->width},
            {&span->mixer_bias, "M.bias", head->span_width},
            {&span->scalar, "v.weight", head->span_width},
        };
        const char *prefix = i == SPAN_BROAD ? "span_broad." : "span2.";
        ok = files_read_tensors(tensors, COUNT_OF(tensors), prefix, weights, arena, error);
    }
    return ok;
}

static double logit_of(const float *left, const float *right, const float *scalar, size_t width) {
    return vector_dot(left, right, width) / sqrt((double)width) +
           vector_gelu_dot(scalar, left + PIECE_VALUES, right + PIECE_VALUES, width);
}

const float *decoder_head_read_question(struct asked *asked, const struct decoder_head *head, const float *readouts) {
    const struct question *question = asked->question;
    const float *query = readouts + question->option_count * PAIR_VALUES;
    double logits[QUESTION_MAX_OPTIONS];
    for (size_t i = 0; i < question->option_count; i++) {
        logits[i] = logit_of(readouts + i * PAIR_VALUES, query, head->scalar, head->option_width) +
                    (question->kind == QUESTION_SET ? *head->set_bias : 0);
    }
    vela_add_option_logits(asked, logits);
    return query + PAIR_VALUES;
}

// out[width] = the LayerNorm of the mean of rows[count], which are `stride` apart, plus the slot.
static void embed_label(float *out, const struct span_weights *weights, const float *slot, const float *rows,
                        size_t count, size_t stride, size_t width) {
    memset(out, 0, width * sizeof *out);
    for (size_t row = 0; row < count; row++) {
        for (size_t i = 0; i < width; i++) {
            out[i] += rows[row * stride + i];
        }
    }
    double sum = 0;
    double squares = 0;
    for (size_t i = 0; i < width; i++) {
        out[i] /= (float)count;
        sum += out[i];
        squares += (double)out[i] * out[i];
    }
    const double mean = sum / (double)width;
    const double scale = 1 / sqrt(fmax(squares / (double)width - mean * mean, 0) + norm_epsilon);
    for (size_t i = 0; i < width; i++) {
        out[i] = (float)((out[i] - mean) * scale) * weights->label_norm[i] + weights->label_norm_bias[i] + slot[i];
    }
}

// pairs[labels, PAIR_VALUES] = each label's two projections, less their mean, with the MLP's bias. Returns what follows
// the labels' rows.
static const float *project_labels(float *pairs, float *scratch, const struct asked *asked,
                                   const struct decoder_head *head, const float *rows) {
    const struct span_weights *weights = &head->spans[asked->is_broad];
    const size_t count = asked->question->option_count;
    const size_t stride = head->row_pieces * PIECE_VALUES;
    float mean[PAIR_VALUES] = {0};
    for (size_t label = 0; label < count; label++) {
        const size_t length = asked->option_starts[label + 1] - asked->option_starts[label];
        const float *slot = weights->slots + min_size(label, head->slot_count - 1) * head->width;
        embed_label(scratch, weights, slot, rows, length, stride, head->width);
        rows += length * stride;
        float *pair = pairs + label * PAIR_VALUES;
        for (size_t i = 0; i < head->span_width; i++) {
            pair[i] = vector_dot(weights->queries + i * head->width, scratch, head->width);
            pair[PIECE_VALUES + i] = vector_dot(weights->mixers + i * head->width, scratch, head->width);
        }
        for (size_t i = 0; count > 1 && i < PAIR_VALUES; i++) {
            mean[i] += pair[i] / (float)count;
        }
    }
    for (float *pair = pairs; pair < pairs + count * PAIR_VALUES; pair += PAIR_VALUES) {
        for (size_t i = 0; i < head->span_width; i++) {
            pair[i] -= mean[i];
            pair[PIECE_VALUES + i] += weights->mixer_bias[i] - mean[PIECE_VALUES + i];
        }
    }
    return rows;
}

const float *decoder_head_read_span(const struct vela_run *run, const struct vela_pass *pass,
                                    const struct decoder_head *head, const float *readouts) {
    struct asked *asked = pass->span;
    const size_t label_count = asked->question->option_count;
    float *labels = calloc(label_count * PAIR_VALUES + head->width, sizeof *labels);
    if (!labels) {
        return NULL;
    }
    const float *first_pair = project_labels(labels, labels + label_count * PAIR_VALUES, asked, head, readouts);
    const struct slice held = vela_words_of(run, pass);
    const struct word *words = run->state.parts[asked->target.first].words.items + held.first;
    double mean[PAIR_VALUES] = {0};
    const float *pair = first_pair;
    for (size_t word = 0; word < held.count; word++) {
        pair += word > 0 && words[word].token != words[word - 1].token ? PAIR_VALUES : 0;
        for (size_t i = 0; i < PAIR_VALUES; i++) {
            mean[i] += pair[i];
        }
    }
    for (size_t i = 0; held.count > 0 && i < PAIR_VALUES; i++) {
        mean[i] /= (double)held.count;
    }
    pair = first_pair;
    for (size_t word = 0; word < held.count; word++) {
        pair += word > 0 && words[word].token != words[word - 1].token ? PAIR_VALUES : 0;
        float centred[PAIR_VALUES];
        for (size_t i = 0; i < PAIR_VALUES; i++) {
            centred[i] = (float)(pair[i] - mean[i]);
        }
        double *logits = vela_word_logits(asked, held.first + word);
        for (size_t label = 0; label < label_count; label++) {
            logits[label] +=
                logit_of(centred, labels + label * PAIR_VALUES, head->spans[asked->is_broad].scalar, head->span_width);
        }
    }
    free(labels);
    return held.count > 0 ? pair + PAIR_VALUES : pair;
}

// Opens such a model, and turns its readouts into probabilities.
#include "models/common/decoder/candidates.h"

#include <math.h>

#include "models/common/softmax.h"
#include "models/common/vectors.h"

struct candidate_model *candidates_open(struct layout *layout, struct source *source,
                                        const struct candidate_style *style, struct layout_options options,
                                        struct settings *settings) {
    static const char *const unused[] = {"lm_head.", NULL};
    struct decoder *decoder = decoder_open(layout, source, &style->frame, options, settings);
    struct candidate_model *model = decoder ? ARENA_NEW(settings->arena, struct candidate_model, 1) : NULL;
    if (!decoder || !(model || FAIL_MEMORY(settings->error))) {
        return NULL;
    }
    *model = (struct candidate_model){.style = style, .temperature = 1};
    decoder->own = model;
    layout->net.unused = unused;
    return model;
}

void pointer_declare(struct layout *layout, struct candidate_model *model, struct head_linear key,
                     struct head_linear query) {
    layout->net.head = (struct head_spec){.projections = {{.outputs = {key, query}}}, .projection_count = 1};
    model->pointer_width = key.width;
}

const float *pointer_read_logits(double *logits, const float *readouts, const struct decoder *decoder,
                                 const struct question *question, const struct segment *branches) {
    const size_t width = ((const struct candidate_model *)decoder->own)->pointer_width;
    for (const double *end = logits + question->option_count; logits < end; branches++) {
        const float *query = readouts + (size_t)(branches->pick_count - 1) * PIECE_VALUES;
        for (; readouts < query; readouts += PIECE_VALUES) {
            *logits++ = vector_dot(readouts, query, width) / sqrt((double)width);
        }
        readouts += PIECE_VALUES;
    }
    return readouts;
}

bool candidates_finish(struct decision *decision, const struct layout *layout, const float *readouts,
                       struct error *error) {
    (void)error;
    const struct decoder *decoder = layout->details;
    const struct candidate_model *model = decoder->own;
    const struct segment *const *branches = decision->progress;
    for (size_t i = 0; i < decision->request->question_count; i++) {
        const struct question *question = &decision->request->questions[i];
        double *values = decision->answers.items[i].probabilities;
        readouts = model->style->read_logits(values, readouts, decoder, question, branches[i]);
        softmax(values, question->option_count, model->temperature);
    }
    return true;
}

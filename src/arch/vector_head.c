// Every buffer here is FP16 on a GPU, also after a BF16 decoder: normed rows are small, and heads want the precision.
#include "arch/vector_head.h"

#include "base/numbers.h"

static size_t count_outputs(const struct head_projection *projection) {
    size_t count = 0;
    while (count < HEAD_MAX_OUTPUTS && projection->outputs[count].name) {
        count++;
    }
    return count;
}

uint32_t head_first_piece(const struct head_spec *head, size_t projection, size_t output) {
    size_t pieces = 0;
    for (size_t i = 0; i <= projection && i < head->projection_count; i++) {
        for (size_t j = 0; j < (i < projection ? count_outputs(&head->projections[i]) : output); j++) {
            pieces += divide_up(head->projections[i].outputs[j].width, PIECE_VALUES);
        }
    }
    return (uint32_t)pieces;
}

uint32_t head_first_token(const struct head_spec *head, size_t width) {
    return head->projection_count > 0
               ? head_first_piece(head, head->projection_count, 0) + (uint32_t)divide_up(width, PIECE_VALUES)
               : 0;
}

static struct projection load_projection(struct loader *loader, const struct head_projection *spec,
                                         enum buffer_rows rows, size_t width) {
    struct projection projection = {0};
    struct norm_spec norm = {0};
    if (spec->norm) {
        norm = loader_norm_spec(loader, "", spec->norm, width, true, spec->epsilon);
    }
    if (spec->hidden.name) {
        struct linear_spec hidden =
            loader_linear_spec(loader, "", spec->hidden.name, spec->hidden.width, width, spec->hidden.bias);
        hidden.activation = spec->activation;
        hidden.norm = norm;
        norm = (struct norm_spec){0};
        width = spec->hidden.width;
        projection.hidden = loader_linear(loader, hidden);
        projection.hidden_rows = loader_buffer(loader, BUFFER_OPERAND, rows, width);
    }

    struct placed_linear parts[HEAD_MAX_OUTPUTS];
    const size_t count = count_outputs(spec);
    size_t end = 0;
    for (size_t i = 0; i < count; i++) {
        const struct head_linear output = spec->outputs[i];
        const struct linear_spec found = loader_linear_spec(loader, "", output.name, output.width, width, output.bias);
        parts[i] = (struct placed_linear){found.weight.parts[0].weight, found.bias, round_up(end, PIECE_VALUES)};
        end = parts[i].first_output + output.width;
    }
    end = round_up(end, loader->backend->abilities.width_step);
    projection.outputs = loader_joined_linear(loader, parts, count, end, norm);
    projection.output_rows = loader_buffer(loader, BUFFER_RESIDUAL, rows, end);
    return projection;
}

size_t vector_head_load(struct vector_head *head, struct loader *loader, const struct head_spec *spec,
                        const struct backbone_end *end) {
    struct backend *backend = loader->backend;
    const enum buffer_rows rows = spec->reads_ranges ? ROWS_RANGES : ROWS_READS;
    head->input = spec->reads_ranges ? end->buffers.tokens.stream : end->buffers.reads.stream;
    head->final_norm = end->norm.weight ? loader_norm(loader, end->norm) : NULL;
    head->reads_ranges = spec->reads_ranges;
    head->rows = end->norm.weight ? loader_buffer(loader, BUFFER_RESIDUAL, rows, end->width) : head->input;
    head->projection_count = spec->projection_count;
    for (size_t i = 0; i < spec->projection_count; i++) {
        head->projections[i] = load_projection(loader, &spec->projections[i], rows, end->width);
    }
    if (spec->log_probabilities) {
        vocabulary_sum_load(&head->vocabulary, loader, end->output);
    }
    if (loader_creates(loader) && spec->projection_count > 0) {
        loader->failed = !backend->ops->allow_pieces(backend, loader->error);
    }
    head->first_token = head_first_token(spec, end->width);
    return head->first_token + head->vocabulary.size;
}

void vector_head_forward(const struct vector_head *head, struct backend *backend) {
    const struct backend_ops *ops = backend->ops;
    if (head->final_norm) {
        ops->normalize(backend, head->reads_ranges ? head->input : head->rows, head->input, head->final_norm, NULL);
    }
    if (head->reads_ranges) {
        ops->average(backend, head->rows, head->input);
    }
    const struct buffer *streams[COPY_MAX_BUFFERS];
    for (size_t i = 0; i < head->projection_count; i++) {
        const struct projection *projection = &head->projections[i];
        if (projection->hidden) {
            ops->linear(backend, projection->hidden_rows, head->rows, projection->hidden);
        }
        ops->linear(backend, projection->output_rows, projection->hidden ? projection->hidden_rows : head->rows,
                    projection->outputs);
        streams[i] = projection->output_rows;
    }
    streams[head->projection_count] = head->rows;
    if (head->projection_count > 0) {
        ops->copy_out(backend, streams, head->projection_count + 1);
    }
    if (head->vocabulary.size > 0) {
        vocabulary_sum_forward(&head->vocabulary, backend, head->rows, head->first_token);
    }
}

#include "arch/head.h"

#include <stdio.h>

enum { MLP_RATIO = 4 };
static const float torch_norm_epsilon = 1e-5F;

bool head_needs_tokens(const struct head_spec *spec) {
    return spec->tag_table || spec->layer_count > 0 || spec->reads_ranges;
}

static struct encoder_layer load_layer(struct loader *loader, const struct head_spec *head, size_t index,
                                       size_t width) {
    char prefix[128];
    snprintf(prefix, sizeof prefix, "%s%zu.", head->layer_prefix, index);
    struct encoder_layer layer = {.attention = {width / head->layer_head_count, ATTENTION_GLOBAL}};
    loader_require_shape(loader, width, layer.attention.head_size, "hidden_size and the head's layers");

    struct linear_spec spec = {.kind = LINEAR_QKV, .head_size = layer.attention.head_size};
    spec.weight = matrix_of(loader_tensor(loader, 3 * width, width, "%sself_attn.in_proj_weight", prefix));
    spec.bias = loader_tensor(loader, 3 * width, 0, "%sself_attn.in_proj_bias", prefix);
    spec.norm = loader_norm_spec(loader, prefix, "norm1", width, true, torch_norm_epsilon);
    layer.qkv = loader_linear(loader, spec);

    spec = loader_linear_spec(loader, prefix, "self_attn.out_proj", width, width, true);
    spec.kind = LINEAR_ADD;
    layer.attention_out = loader_linear(loader, spec);

    spec = loader_linear_spec(loader, prefix, "linear1", MLP_RATIO * width, width, true);
    spec.activation = ACTIVATION_RELU;
    spec.norm = loader_norm_spec(loader, prefix, "norm2", width, true, torch_norm_epsilon);
    layer.mlp_in = loader_linear(loader, spec);

    spec = loader_linear_spec(loader, prefix, "linear2", width, MLP_RATIO * width, true);
    spec.kind = LINEAR_ADD;
    layer.mlp_out = loader_linear(loader, spec);
    return layer;
}

static void add_norm(struct head *head, struct loader *loader, struct norm_spec norm) {
    if (norm.weight) {
        head->operations[head->operation_count++].norm = loader_norm(loader, norm);
    }
}

// A norm waits to see what follows it, since a linear step takes it in for free.
static void load_steps(struct head *head, struct loader *loader, const struct head_spec *spec, struct norm_spec waiting,
                       size_t width) {
    for (size_t i = 0; i < spec->step_count; i++) {
        const struct head_step *step = &spec->steps[i];
        if (step->kind == HEAD_NORM) {
            add_norm(head, loader, waiting);
            waiting = loader_norm_spec(loader, "", step->name, width, step->bias, step->epsilon);
        } else {
            struct linear_spec linear = loader_linear_spec(loader, "", step->name, width, width, step->bias);
            linear.activation = step->activation;
            linear.norm = waiting;
            waiting = (struct norm_spec){0};
            head->operations[head->operation_count++].linear = loader_linear(loader, linear);
        }
    }
    add_norm(head, loader, waiting);
}

static void load_tables(struct head *head, struct loader *loader, const struct head_spec *spec,
                        const struct backbone_end *end) {
    struct matrix_part table = end->output;
    if (spec->table) {
        table = (struct matrix_part){.weight = loader_tensor(loader, spec->table_rows, end->width, "%s", spec->table)};
    }
    if (loader->failed) {
        return;
    }
    const size_t rows = table.weight->shape[0];
    head->table_rows = spec->selection ? spec->selection_count : rows;
    head->table = loader_rows(loader, table, spec->selection, spec->selection_count);
    if (spec->table_bias) {
        const struct matrix_part bias = {.weight = loader_tensor(loader, rows, 0, "%s", spec->table_bias)};
        head->table_bias = loader_rows(loader, bias, spec->selection, spec->selection_count);
    }
}

void head_load(struct head *head, struct loader *loader, const struct head_spec *spec, const struct backbone_end *end) {
    const size_t width = end->width;
    struct norm_spec final_norm = end->norm;
    head->width = width;
    head->buffers = end->buffers;
    if (spec->tag_table || spec->layer_count > 0) {
        head->token_norm = loader_norm(loader, final_norm);
        final_norm = (struct norm_spec){0};
        if (spec->tag_table) {
            head->tag_table =
                loader_table(loader, loader_tensor(loader, spec->tag_count, width, "%s", spec->tag_table));
        }
        head->stack = encoder_stack_load(loader, head->layers, spec->layer_count, MLP_RATIO * width, true);
        for (size_t i = 0; i < spec->layer_count; i++) {
            head->layers[i] = load_layer(loader, spec, i, width);
        }
    }
    head->uses_vectors = spec->projection_count > 0 || spec->log_probabilities;
    if (head->uses_vectors) {
        struct backbone_end last = *end;
        last.norm = final_norm;
        head->table_rows = vector_head_load(&head->vectors, loader, spec, &last);
        return;
    }
    load_steps(head, loader, spec, final_norm, width);
    head->spare = loader_buffer(loader, BUFFER_RESIDUAL, ROWS_READS, width);
    load_tables(head, loader, spec, end);
}

void head_forward(const struct head *head, struct backend *backend, const struct pass *pass) {
    const struct backend_ops *ops = backend->ops;
    const struct encoder_buffers *buffers = &head->buffers;
    if (head->token_norm) {
        ops->normalize(backend, buffers->tokens.stream, buffers->tokens.stream, head->token_norm, head->tag_table);
        encoder_stack_forward(&head->stack, buffers, backend, pass);
    }
    if (head->uses_vectors) {
        vector_head_forward(&head->vectors, backend);
        return;
    }
    struct buffer *rows = buffers->reads.stream;
    struct buffer *spare = head->spare;
    for (size_t i = 0; i < head->operation_count; i++) {
        const struct head_operation operation = head->operations[i];
        if (operation.norm) {
            ops->normalize(backend, rows, rows, operation.norm, NULL);
        } else {
            struct buffer *input = rows;
            rows = spare;
            spare = input;
            ops->linear(backend, rows, input, operation.linear);
        }
    }
    ops->read_out(backend, rows, (struct readout){.table = head->table, .bias = head->table_bias});
}

double head_work(const struct head *head, size_t length) {
    const size_t width = head->width;
    return encoder_stack_work(&head->stack, width, 2 * MLP_RATIO * width * width, length);
}

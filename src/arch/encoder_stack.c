#include "arch/encoder_stack.h"

#include "base/numbers.h"

static struct encoder_activations load_activations(struct loader *loader, enum buffer_rows rows, size_t width) {
    struct encoder_activations buffers;
    buffers.residual = loader_buffer(loader, BUFFER_RESIDUAL, rows, width);
    buffers.attended = loader_buffer(loader, BUFFER_OPERAND, rows, width);
    return buffers;
}

void encoder_buffers_fit_heads(struct encoder_buffers *buffers, struct loader *loader, size_t width, size_t head_size) {
    if (head_size != buffers->head_size) {
        buffers->head_size = head_size;
        buffers->qkv = loader_buffer_of(
            loader, (struct buffer_spec){BUFFER_QKV, ROWS_TOKENS, 3 * width, OPERANDS_FP16, head_size});
    }
}

struct encoder_buffers encoder_buffers_load(struct loader *loader, size_t width, size_t head_size) {
    struct encoder_buffers buffers = {0};
    buffers.tokens = load_activations(loader, ROWS_TOKENS, width);
    buffers.reads = load_activations(loader, ROWS_READS, width);
    encoder_buffers_fit_heads(&buffers, loader, width, head_size);
    return buffers;
}

struct encoder_stack encoder_stack_load(struct loader *loader, struct encoder_layer *layers, size_t layer_count,
                                        size_t mlp_width, bool ends_on_reads) {
    struct encoder_stack stack = {.layers = layers, .layer_count = layer_count, .ends_on_reads = ends_on_reads};
    const size_t read_layers = ends_on_reads && layer_count > 0 ? 1 : 0;
    if (layer_count > read_layers) {
        stack.token_mlp = loader_buffer(loader, BUFFER_OPERAND, ROWS_TOKENS, mlp_width);
    }
    if (read_layers) {
        stack.read_mlp = loader_buffer(loader, BUFFER_OPERAND, ROWS_READS, mlp_width);
    }
    return stack;
}

static void normalize_in_place(struct backend *backend, struct buffer *residual, const struct norm *norm) {
    if (norm) {
        backend->ops->normalize(backend, residual, residual, norm, NULL);
    }
}

void encoder_stack_forward(const struct encoder_stack *stack, const struct encoder_buffers *buffers,
                           struct backend *backend, const struct pass *pass) {
    const struct backend_ops *ops = backend->ops;
    if (stack->ends_on_reads && stack->layer_count == 0) {
        ops->gather(backend, buffers->reads.residual, buffers->tokens.residual);
    }
    for (size_t i = 0; i < stack->layer_count && !pass_abandoned(pass); i++) {
        const struct encoder_layer *layer = &stack->layers[i];
        struct encoder_activations rows = buffers->tokens;
        struct buffer *mlp = stack->token_mlp;
        ops->linear(backend, buffers->qkv, rows.residual, layer->qkv);
        ops->attention(backend, rows.attended, buffers->qkv, layer->attention);
        if (stack->ends_on_reads && i + 1 == stack->layer_count) {
            ops->gather(backend, buffers->reads.residual, rows.residual);
            ops->gather(backend, buffers->reads.attended, rows.attended);
            rows = buffers->reads;
            mlp = stack->read_mlp;
        }
        ops->linear(backend, rows.residual, rows.attended, layer->attention_out);
        normalize_in_place(backend, rows.residual, layer->after_attention);
        ops->linear(backend, mlp, rows.residual, layer->mlp_in);
        ops->linear(backend, rows.residual, mlp, layer->mlp_out);
        normalize_in_place(backend, rows.residual, layer->after_mlp);
    }
}

double encoder_stack_work(const struct encoder_stack *stack, size_t width, size_t mlp_weights, size_t length) {
    double per_token = 0;
    for (size_t i = 0; i < stack->layer_count; i++) {
        // Attention's multiply-adds run at about half the rate of the GEMMs', so they count twice.
        const size_t keys = min_size(length, 2 * stack->layers[i].attention.window + 1);
        per_token += (double)(4 * width * width + mlp_weights + 2 * (2 * keys * width));
    }
    return per_token * (double)length;
}

// The operations of a forward pass, each of which queues its kernels on the CUDA stream.
#include "backends/cuda/gpu.h"
#include "base/numbers.h"

// These guesses size the grids: a question has a few options among a hundred or so tokens.
enum { TOKENS_PER_READ = 32, LEAST_READS = 16, PICKS_PER_READ = 8 };

// The first kernel of a pass does not overlap the batch's upload, so every kernel may read the batch at once.
struct launch gpu_next_launch(struct gpu *gpu, enum buffer_rows rows) {
    const size_t tokens = gpu->bucket_tokens;
    const size_t guesses[ROWS_KINDS] = {
        [ROWS_TOKENS] = tokens,     [ROWS_READS] = max_size(tokens / TOKENS_PER_READ, LEAST_READS),
        [ROWS_PATCHES] = tokens,    [ROWS_IMAGE_TOKENS] = tokens / TOKEN_PATCHES,
        [ROWS_RANGES] = tokens / 2, // a span's words are ranges too
    };
    return (struct launch){
        .stream = gpu->stream,
        .overlaps = gpu->launches++ > 0 && gpu->can_overlap,
        .multiprocessors = gpu->multiprocessors,
        .lone_shared_bytes = gpu->lone_shared_bytes,
        .rows = guesses[rows],
        .uses_hopper = gpu->uses_hopper,
    };
}

static struct launch next_launch(struct gpu *gpu, const struct buffer *rows_of) {
    return gpu_next_launch(gpu, rows_of->spec.rows);
}

static struct device_table view_of(const struct table *table) {
    return table ? table->view : (struct device_table){0};
}

static void embed(struct backend *backend, struct buffer *out, struct embedding embedding) {
    struct gpu *gpu = gpu_of(backend);
    const struct device_embedding view = {embedding.tokens->view,
                                          view_of(embedding.types),
                                          view_of(embedding.positions),
                                          embedding.first_position,
                                          embedding.norm ? embedding.norm->view : (struct device_norm){0},
                                          embedding.scale};
    QUEUE(gpu, "an embedding", launch_embed(out->view, view, gpu->batch, next_launch(gpu, out)));
}

static void normalize(struct backend *backend, struct buffer *out, const struct buffer *in, const struct norm *norm,
                      const struct table *by_tag) {
    struct gpu *gpu = gpu_of(backend);
    QUEUE(gpu, "a norm",
          launch_normalize(out->view, in->view, norm->view, view_of(by_tag), gpu->batch.tags, next_launch(gpu, out)));
}

// Returns false for the combinations that are not compiled, which kernels.h lists beside the tiling sets.
static bool has_kernel(const struct gemm *gemm) {
    const struct packed_linear *linear = &gemm->linear;
    const enum activation activation = linear->activation;
    const enum operand_type operands = linear->operands == OPERANDS_FP8 ? OPERANDS_BF16 : linear->operands;
    if (gemm->in.operands != operands || gemm->out.operands != operands) {
        return false;
    }
    if (linear->operands == OPERANDS_FP16) {
        return activation != ACTIVATION_GELU_TANH;
    }
    return activation == ACTIVATION_NONE || activation == ACTIVATION_SILU ||
           (activation == ACTIVATION_GELU_TANH && linear->epilogue == EPILOGUE_GATED) ||
           (activation != ACTIVATION_RELU && linear->epilogue == EPILOGUE_OPERAND);
}

static void queue_gemm(struct gpu *gpu, struct gemm gemm, const struct linear *matrix, enum buffer_rows rows) {
    QUEUE(gpu, "a GEMM", has_kernel(&gemm) ? cudaSuccess : cudaErrorInvalidValue);
    if (gemm.linear.operands == OPERANDS_FP8) {
        const struct activations in = gemm.in;
        gemm.in = matrix->fp8_in;
        QUEUE(gpu, "a rounding to FP8", launch_quantize(&gemm, in, gpu_next_launch(gpu, rows)));
    }
    const struct launch launch = gpu_next_launch(gpu, rows);
    if (gpu->autotuner) {
        gpu_note_gemm(gpu, &gemm, launch.rows, count_rows(gpu->base.capacity, rows));
    }
    QUEUE(gpu, "a GEMM", gpu->choose_tiling(gpu, &gemm.linear, launch.rows)->launch(&gemm, launch));
}

static void linear(struct backend *backend, struct buffer *out, const struct buffer *in, const struct linear *matrix) {
    struct gpu *gpu = gpu_of(backend);
    struct gemm gemm = {out->view,          in->view,          matrix->view, gpu->batch.positions,
                        matrix->row_scales, gpu->split_scratch};
    if (gemm.linear.epilogue == EPILOGUE_RESIDUAL && out->spec.kind != BUFFER_RESIDUAL) {
        gemm.linear.epilogue = EPILOGUE_OPERAND;
    }
    if (matrix->lora.rank == 0) {
        queue_gemm(gpu, gemm, matrix, out->spec.rows);
    } else {
        struct gemm base = gemm;
        base.out = matrix->lora.base_out;
        base.out.row_count = out->view.row_count;
        base.linear.epilogue = EPILOGUE_OPERAND;
        base.linear.activation = ACTIVATION_NONE;
        queue_gemm(gpu, base, matrix, out->spec.rows);
        QUEUE(gpu, "an adapter", launch_lora(&gemm, &matrix->lora, next_launch(gpu, out)));
    }
    if (matrix->patch_rotary) {
        QUEUE(gpu, "a rotation",
              launch_rotate_patches(out->heads, out->view, matrix->patch_rotary, gpu->batch, next_launch(gpu, out)));
    }
}

static void attention(struct backend *backend, struct buffer *out, const struct buffer *qkv,
                      struct attention_spec spec) {
    struct gpu *gpu = gpu_of(backend);
    if (qkv && qkv->heads.heads > 0) {
        QUEUE(gpu, "attention", launch_patch_attention(out->view, qkv->heads, next_launch(gpu, out)));
        return;
    }
    QUEUE(gpu, "attention",
          qkv && spec.head_size == qkv->spec.head_size
              ? launch_attention(out->view, qkv->view, gpu->batch, spec, next_launch(gpu, out))
              : cudaErrorInvalidValue);
}

static void mix(struct backend *backend, struct buffer *out, const struct buffer *in, const struct mixer *mixer) {
    struct gpu *gpu = gpu_of(backend);
    const struct mixing mixing = {out->view, in->view, mixer->view, gpu->batch};
    if (mixer->kind == MIXER_DELTA) {
        QUEUE(gpu, "DeltaNet", launch_delta(&mixing, next_launch(gpu, out)));
    } else if (mixer->kind == MIXER_CONVOLUTION) {
        QUEUE(gpu, "a convolution", launch_convolution(&mixing, next_launch(gpu, out)));
    } else {
        QUEUE(gpu, "paged attention", launch_paged_attention(&mixing, next_launch(gpu, out)));
    }
}

static void add_normalized(struct backend *backend, struct buffer *out, const struct buffer *in,
                           const struct norm *norm, float scale) {
    struct gpu *gpu = gpu_of(backend);
    QUEUE(gpu, "a post-norm", launch_add_normalized(out->view, in->view, norm->view, scale, next_launch(gpu, out)));
}

static void apply_layer_input(struct backend *backend, struct buffer *gates, struct layer_input input) {
    struct gpu *gpu = gpu_of(backend);
    const struct device_layer_input view = {input.context->view, input.table->view, input.norm->view,
                                            (uint32_t)input.layer};
    const uint32_t *reads = gates->spec.rows == ROWS_READS ? gpu->batch.reads : NULL;
    QUEUE(gpu, "a per-layer input",
          launch_apply_layer_input(gates->view, view, gpu->batch.ids, reads, next_launch(gpu, gates)));
}

static void gather(struct backend *backend, struct buffer *out, const struct buffer *in) {
    struct gpu *gpu = gpu_of(backend);
    QUEUE(gpu, "a gather", launch_gather(out->view, in->view, gpu->batch.reads, next_launch(gpu, out)));
}

static void average(struct backend *backend, struct buffer *out, const struct buffer *in) {
    struct gpu *gpu = gpu_of(backend);
    QUEUE(gpu, "a mean", launch_average(out->view, in->view, gpu->batch.ranges, next_launch(gpu, out)));
}

static struct launch launch_for_picks(struct gpu *gpu, const struct buffer *in) {
    struct launch launch = next_launch(gpu, in);
    launch.rows *= PICKS_PER_READ;
    return launch;
}

static void read_out(struct backend *backend, const struct buffer *in, struct readout readout) {
    struct gpu *gpu = gpu_of(backend);
    const struct device_readout view = {readout.table->view, view_of(readout.bias),
                                        readout.less ? readout.less->view : (struct activations){0}, readout.first_row,
                                        readout.cap};
    QUEUE(gpu, "a readout", launch_read_out(in->view, view, gpu->batch, launch_for_picks(gpu, in)));
}

static void log_sum(struct backend *backend, struct buffer *out, const struct buffer *in, size_t count, bool adds) {
    struct gpu *gpu = gpu_of(backend);
    QUEUE(gpu, "a sum of logits",
          launch_log_sum(out->view, in->view, (uint32_t)count, adds, launch_for_picks(gpu, in)));
}

static void copy_out(struct backend *backend, const struct buffer *const *buffers, size_t count) {
    struct gpu *gpu = gpu_of(backend);
    struct copied_buffers copied = {.count = (uint32_t)count};
    for (size_t i = 0; i < count; i++) {
        copied.buffers[i] = buffers[i]->view;
    }
    QUEUE(gpu, "a copy of vectors", launch_copy_out(&copied, gpu->batch, launch_for_picks(gpu, buffers[0])));
}

void gpu_add_operations(struct backend_ops *ops) {
    ops->average = average;
    ops->log_sum = log_sum;
    ops->copy_out = copy_out;
    ops->embed = embed;
    ops->normalize = normalize;
    ops->linear = linear;
    ops->attention = attention;
    ops->mix = mix;
    ops->add_normalized = add_normalized;
    ops->apply_layer_input = apply_layer_input;
    ops->gather = gather;
    ops->read_out = read_out;
}

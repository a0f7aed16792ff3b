// The reference for a decoder's mixers: paged attention, Gated DeltaNet and the short convolution. Each follows its
// formula in backend.h one token at a time, with sums and recurrent states in double.
#include <math.h>

#include "backends/reference/internal.h"

enum { MAX_HEAD_SIZE = HOST_MAX_ATTENTION_HEAD_SIZE, TAPS = CHUNK_HISTORY + 1 };

struct mixer {
    struct mixer_spec spec; // only the shape; the tensors are copied into the fields below
    const struct norm *query_norm;
    const struct norm *key_norm;
    float *kv_cache; // the KV cache: [pool_size, CHUNK_TOKENS, key_heads, key and value, head_size]

    const struct table *convolution;
    const struct table *log_decay;
    const struct table *step_bias;
    const struct table *out_norm;
    double *states; // [pool_size + 1, heads, head_size, head_size]. The last is the running state
    float *tails;   // [pool_size, CHUNK_WINDOW, inputs]
    float *window;  // [CHUNK_WINDOW, inputs], the input rows of the current chunk
};

static size_t kv_row_width(const struct mixer_spec *spec) {
    return 2 * spec->key_heads * spec->head_size;
}

static size_t state_count(const struct mixer_spec *spec) {
    return spec->kind != MIXER_DELTA ? 0 : spec->heads * spec->head_size * spec->head_size;
}

static size_t window_count(const struct mixer_spec *spec) {
    return CHUNK_WINDOW * mixer_inputs(spec);
}

bool reference_mixer_size(struct mixer_size *size, const struct backend *backend, const struct mixer_spec *spec,
                          struct error *error) {
    *size = (struct mixer_size){.each_in_pool =
                                    spec->kind == MIXER_ATTENTION
                                        ? CHUNK_TOKENS * kv_row_width(spec) * sizeof(float)
                                        : state_count(spec) * sizeof(double) + window_count(spec) * sizeof(float)};
    size->each_in_pool = spec->shares_kv ? 0 : size->each_in_pool;
    return host_check_mixer(backend, spec, error);
}

static bool load_attention(struct mixer *mixer, struct backend *backend, const struct mixer_spec *spec,
                           struct error *error) {
    struct norm_spec norm = {.weight = spec->query_norm, .epsilon = spec->epsilon, .kind = spec->head_norm};
    mixer->query_norm = norm.weight ? reference_create_norm(backend, norm, error) : NULL;
    norm.weight = spec->key_norm;
    mixer->key_norm = norm.weight ? reference_create_norm(backend, norm, error) : NULL;
    mixer->kv_cache =
        spec->shares_kv ? spec->kv_source->kv_cache
                        : allocate(backend, spec->pool_size, CHUNK_TOKENS * kv_row_width(spec) * sizeof(float), error);
    return (mixer->query_norm || !spec->query_norm) && (mixer->key_norm || !spec->key_norm) && mixer->kv_cache;
}

static bool load_recurrence(struct mixer *mixer, struct backend *backend, const struct mixer_spec *spec,
                            struct error *error) {
    mixer->states = allocate(backend, (spec->pool_size + 1) * state_count(spec), sizeof(double), error);
    mixer->tails = allocate(backend, spec->pool_size, window_count(spec) * sizeof(float), error);
    mixer->window = allocate(backend, window_count(spec), sizeof(float), error);
    return mixer->states && mixer->tails && mixer->window &&
           reference_create_optional_table(&mixer->convolution, backend, spec->convolution, error) &&
           reference_create_optional_table(&mixer->log_decay, backend, spec->log_decay, error) &&
           reference_create_optional_table(&mixer->step_bias, backend, spec->step_bias, error) &&
           reference_create_optional_table(&mixer->out_norm, backend, spec->out_norm, error);
}

struct mixer *reference_create_mixer(struct backend *backend, const struct mixer_spec *spec, struct error *error) {
    struct mixer *mixer = host_check_mixer(backend, spec, error) ? allocate(backend, 1, sizeof *mixer, error) : NULL;
    if (!mixer) {
        return NULL;
    }
    mixer->spec = (struct mixer_spec){.kind = spec->kind,
                                      .heads = spec->heads,
                                      .key_heads = spec->key_heads,
                                      .head_size = spec->head_size,
                                      .epsilon = spec->epsilon,
                                      .pool_size = spec->pool_size,
                                      .rotary_size = spec->rotary_size,
                                      .rotary = spec->rotary,
                                      .is_ungated = spec->is_ungated,
                                      .normalizes_values = spec->normalizes_values,
                                      .score_scale = spec->score_scale,
                                      .window = spec->window,
                                      .shares_kv = spec->shares_kv,
                                      .row_pairs = spec->row_pairs,
                                      .column_pairs = spec->column_pairs};
    return (spec->kind == MIXER_ATTENTION ? load_attention : load_recurrence)(mixer, backend, spec, error) ? mixer
                                                                                                           : NULL;
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static float *kv_row(const struct mixer *mixer, size_t kv_block, size_t token) {
    return mixer->kv_cache + (kv_block * CHUNK_TOKENS + token) * kv_row_width(&mixer->spec);
}

static void norm_and_rotate(float *out, const float *in, const struct norm *norm, const struct mixer_spec *spec,
                            const struct batch *batch, size_t row) {
    memcpy(out, in, spec->head_size * sizeof *out);
    if (norm) {
        reference_normalize_row(out, in, norm);
    }
    const size_t half = spec->rotary_size / 2;
    for (size_t j = 0; j < half; j++) {
        size_t position = (size_t)batch->positions[row];
        position += j % 3 == 1 && j < 3 * spec->row_pairs ? batch->places[row].row : 0;
        position += j % 3 == 2 && j < 3 * spec->column_pairs ? batch->places[row].column : 0;
        const float *cos_sin = table_row(spec->rotary, position) + 2 * j;
        const double a = out[j];
        const double b = out[j + half];
        out[j] = (float)(a * cos_sin[0] - b * cos_sin[1]);
        out[j + half] = (float)(b * cos_sin[0] + a * cos_sin[1]);
    }
}

static void write_kv_block(const struct mixer *mixer, const struct buffer *in, const struct batch *batch,
                           const struct chunk *chunk) {
    const struct mixer_spec *spec = &mixer->spec;
    const size_t size = spec->head_size;
    for (size_t token = 0; token < chunk->lead + chunk->count; token++) {
        float *out = kv_row(mixer, batch->block_table[chunk->first_block + chunk->index], token);
        const int32_t source = chunk->sources[CHUNK_HISTORY + token];
        if (source == CHUNK_SAVED) {
            memcpy(out, kv_row(mixer, (size_t)chunk->block_in, token), kv_row_width(spec) * sizeof *out);
            continue;
        }
        for (size_t head = 0; head < spec->key_heads; head++, out += 2 * size) {
            const float *key = row_of(in, (size_t)source) + (mixer_query_step(spec) * spec->heads + head) * size;
            norm_and_rotate(out, key, mixer->key_norm, spec, batch, (size_t)source);
            const float *value = key + spec->key_heads * size;
            const double deviation =
                spec->normalizes_values ? sqrt(dot(value, value, size) / (double)size + spec->epsilon) : 1;
            for (size_t i = 0; i < size; i++) {
                out[size + i] = (float)(value[i] / deviation);
            }
        }
    }
}

// Attends with one head of one token over the first `length` tokens of a block table. `in` is the query, then its gate.
static void attend_path(float *out, const float *in, const struct mixer *mixer, const uint32_t *block_table,
                        size_t length, size_t key_head, const struct batch *batch, size_t row) {
    const size_t size = mixer->spec.head_size;
    float query[MAX_HEAD_SIZE];
    norm_and_rotate(query, in, mixer->query_norm, &mixer->spec, batch, row);
    double largest = -INFINITY;
    double total = 0;
    double sums[MAX_HEAD_SIZE] = {0};
    const size_t window = mixer->spec.window;
    for (size_t token = window && length > window ? length - window : 0; token < length; token++) {
        const float *key = kv_row(mixer, block_table[token / CHUNK_TOKENS], token % CHUNK_TOKENS) + 2 * key_head * size;
        const double score = dot(query, key, size) * host_score_scale(&mixer->spec);
        const double rescale = score > largest ? exp(largest - score) : 1;
        largest = fmax(largest, score);
        const double weight = exp(score - largest);
        total = total * rescale + weight;
        for (size_t i = 0; i < size; i++) {
            sums[i] = sums[i] * rescale + weight * key[size + i];
        }
    }
    for (size_t i = 0; i < size; i++) {
        out[i] = (float)(sums[i] / total * (mixer->spec.is_ungated ? 1 : sigmoid(in[size + i])));
    }
}

static void attend_chunk(struct buffer *out, const struct buffer *in, const struct mixer *mixer,
                         const struct batch *batch, const struct chunk *chunk) {
    const struct mixer_spec *spec = &mixer->spec;
    for (size_t row = 0; row < count_rows(batch->size, out->spec.rows); row++) {
        const size_t token = spec->shares_kv ? batch->reads[row] : row;
        if (token < chunk->first_token || token >= chunk->first_token + chunk->count) {
            continue;
        }
        const size_t own = token - chunk->first_token;
        const size_t length =
            chunk->path_length ? chunk->path_length : (size_t)chunk->index * CHUNK_TOKENS + chunk->lead + own + 1;
        for (size_t head = 0; head < spec->heads; head++) {
            attend_path(row_of(out, row) + head * spec->head_size,
                        row_of(in, row) + mixer_query_step(spec) * head * spec->head_size, mixer,
                        batch->block_table + chunk->first_block, length, head / (spec->heads / spec->key_heads), batch,
                        token);
        }
    }
}

static double *state_at(const struct mixer *mixer, size_t slot) {
    return mixer->states + slot * state_count(&mixer->spec);
}

static float *tail_at(const struct mixer *mixer, int32_t slot) {
    return mixer->tails + (size_t)slot * window_count(&mixer->spec);
}

static void gather_window(const struct mixer *mixer, const struct buffer *in, const struct chunk *chunk) {
    const size_t width = mixer_inputs(&mixer->spec);
    memset(mixer->window, 0, window_count(&mixer->spec) * sizeof(float));
    for (size_t place = 0; place < CHUNK_WINDOW; place++) {
        const int32_t source = chunk->sources[place];
        if (source != CHUNK_NONE) {
            memcpy(mixer->window + place * width,
                   source == CHUNK_SAVED ? tail_at(mixer, chunk->tail_in) + place * width : row_of(in, (size_t)source),
                   width * sizeof(float));
        }
    }
}

// out[head_size] = SiLU of the convolution at the chunk's `token`, from channel `first` on. Returns its sum of squares.
static double convolve(double *out, const struct mixer *mixer, size_t token, size_t first) {
    const size_t width = mixer_inputs(&mixer->spec);
    double squares = 0;
    for (size_t i = 0; i < mixer->spec.head_size; i++) {
        double sum = 0;
        for (size_t tap = 0; tap < TAPS; tap++) {
            sum += (double)table_row(mixer->convolution, first + i)[tap] *
                   mixer->window[(token + tap) * width + first + i];
        }
        out[i] = sum * sigmoid(sum);
        squares += out[i] * out[i];
    }
    return squares;
}

// Advances one head's running state by the chunk's `token`, and writes the output o: [head_size].
static void recur(double *o, const struct mixer *mixer, size_t token, size_t head) {
    const struct mixer_spec *spec = &mixer->spec;
    const size_t size = spec->head_size;
    const size_t key_head = head / (spec->heads / spec->key_heads);
    double q[MAX_HEAD_SIZE];
    double k[MAX_HEAD_SIZE];
    double v[MAX_HEAD_SIZE];
    const double q_length = sqrt(convolve(q, mixer, token, key_head * size) + 1e-6) * sqrt((double)size);
    const double k_length = sqrt(convolve(k, mixer, token, (spec->key_heads + key_head) * size) + 1e-6);
    convolve(v, mixer, token, (2 * spec->key_heads + head) * size);

    const float *gates = mixer->window + (CHUNK_HISTORY + token + 1) * mixer_inputs(spec) - 2 * spec->heads;
    const double step = (double)gates[head] + mixer->step_bias->values[head];
    const double decay = exp(-exp((double)mixer->log_decay->values[head]) * (step > 40 ? step : log1p(exp(step))));
    const double beta = sigmoid(gates[spec->heads + head]);

    double *state = state_at(mixer, spec->pool_size) + head * size * size;
    for (size_t i = 0; i < size; i++) {
        q[i] /= q_length;
        k[i] /= k_length;
        o[i] = 0;
        for (size_t j = 0; j < size; j++) {
            state[i * size + j] *= decay;
            v[j] -= state[i * size + j] * k[i];
        }
    }
    for (size_t i = 0; i < size; i++) {
        for (size_t j = 0; j < size; j++) {
            state[i * size + j] += k[i] * beta * v[j];
            o[j] += state[i * size + j] * q[i];
        }
    }
}

static void gate_output(float *out, const double *o, const float *z, const struct mixer *mixer) {
    const size_t size = mixer->spec.head_size;
    double mean_square = 0;
    for (size_t i = 0; i < size; i++) {
        mean_square += o[i] * o[i] / (double)size;
    }
    for (size_t i = 0; i < size; i++) {
        out[i] =
            (float)(o[i] / sqrt(mean_square + mixer->spec.epsilon) * mixer->out_norm->values[i] * z[i] * sigmoid(z[i]));
    }
}

// Saves the running state, and `places` rows of the window from `first`, unless `slot` is CHUNK_NONE.
static void save_snapshot(const struct mixer *mixer, int32_t slot, size_t first, size_t places) {
    const struct mixer_spec *spec = &mixer->spec;
    const size_t width = mixer_inputs(spec);
    if (slot != CHUNK_NONE) {
        memcpy(state_at(mixer, (size_t)slot), state_at(mixer, spec->pool_size), state_count(spec) * sizeof(double));
        memcpy(tail_at(mixer, slot), mixer->window + first * width, places * width * sizeof(float));
    }
}

static void recur_chunk(struct buffer *out, const struct buffer *in, const struct mixer *mixer,
                        const struct chunk *chunk) {
    const struct mixer_spec *spec = &mixer->spec;
    const size_t size = spec->head_size;
    const size_t length = chunk->lead + chunk->count;
    double *running = state_at(mixer, spec->pool_size);
    if (chunk->state_in == CHUNK_NONE) {
        memset(running, 0, state_count(spec) * sizeof *running);
    } else if (chunk->state_in != CHUNK_CARRIED) {
        memcpy(running, state_at(mixer, (size_t)chunk->state_in), state_count(spec) * sizeof *running);
    }
    gather_window(mixer, in, chunk);
    if (length < CHUNK_TOKENS) {
        save_snapshot(mixer, chunk->save, 0, CHUNK_HISTORY + length);
    }
    for (size_t token = 0; token < length; token++) {
        for (size_t head = 0; head < spec->heads; head++) {
            double o[MAX_HEAD_SIZE];
            recur(o, mixer, token, head);
            if (token >= chunk->lead) {
                const size_t row = chunk->first_token + token - chunk->lead;
                const float *z = row_of(in, row) + (2 * spec->key_heads + spec->heads + head) * size;
                gate_output(row_of(out, row) + head * size, o, z, mixer);
            }
        }
    }
    if (length == CHUNK_TOKENS) {
        save_snapshot(mixer, chunk->save, CHUNK_TOKENS, CHUNK_HISTORY);
    }
}

static void convolve_chunk(struct buffer *out, const struct buffer *in, const struct mixer *mixer,
                           const struct chunk *chunk) {
    const size_t width = mixer->spec.head_size;
    gather_window(mixer, in, chunk);
    for (size_t own = 0; own < chunk->count; own++) {
        const size_t place = CHUNK_HISTORY + chunk->lead + own;
        for (size_t i = 0; i < width; i++) {
            double sum = 0;
            for (size_t tap = 0; tap < SHORT_TAPS; tap++) {
                const float *row = mixer->window + (place + 1 + tap - SHORT_TAPS) * 3 * width;
                sum += (double)table_row(mixer->convolution, i)[tap] * row[i] * row[2 * width + i];
            }
            row_of(out, chunk->first_token + own)[i] = (float)(sum * row_of(in, chunk->first_token + own)[width + i]);
        }
    }
    const size_t length = chunk->lead + chunk->count;
    save_snapshot(mixer, chunk->save, length == CHUNK_TOKENS ? CHUNK_TOKENS : 0, CHUNK_HISTORY + length % CHUNK_TOKENS);
}

void reference_mix(struct backend *backend, struct buffer *out, const struct buffer *in, const struct mixer *mixer) {
    const struct batch *batch = batch_of(backend);
    for (size_t i = 0; mixer->spec.kind == MIXER_ATTENTION && !mixer->spec.shares_kv && i < batch->size.chunks; i++) {
        write_kv_block(mixer, in, batch, &batch->chunks[i]);
    }
    for (size_t i = 0; i < batch->size.chunks; i++) {
        if (mixer->spec.kind == MIXER_ATTENTION) {
            attend_chunk(out, in, mixer, batch, &batch->chunks[i]);
        } else {
            (mixer->spec.kind == MIXER_DELTA ? recur_chunk : convolve_chunk)(out, in, mixer, &batch->chunks[i]);
        }
    }
}

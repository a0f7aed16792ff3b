#include "engine/cost_model.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "types/path.h"

// A batch of one second has enough tokens to keep a CPU's cores busy.
static const double long_batch_seconds = 1.0;

// A GPU usually reaches its token limit long before either time. The exception is the largest decoders, which take a
// tenth of this time just to read their weights.
static const double gpu_decoder_batch_seconds = 0.125;

// The warm-up grows its batch until a pass takes this long. On a CPU, the second size already does.
static const double enough_seconds = 0.05;

enum { FIRST_TOKENS = 16, GROWTH = 4, SEQUENCE_TOKENS = 128, EARLY_PASSES = 8 };

struct sample {
    double work;
    double seconds;
};

static const int32_t zero_ids[SEQUENCE_TOKENS];

// Fills an encoder's batch with sequences of `length` tokens, and returns their number.
static size_t fill_encoder_batch(struct batch *batch, size_t tokens, uint32_t length, struct batch_size capacity) {
    static const uint32_t read;
    static const struct pick pick;
    const struct segment segment = {
        .ids = zero_ids, .length = length, .reads = &read, .read_count = 1, .picks = &pick, .pick_count = 1};
    while (batch->size.tokens < tokens && batch_has_room(batch, &segment, capacity)) {
        batch_append(batch, &segment);
    }
    return batch->size.segments;
}

// Fills a decoder's batch with sequences of `length` tokens, and returns their number. The KV blocks are used without
// being allocated: no job holds one yet, and a KV cache has at least one for every 64 tokens of a batch.
static size_t fill_decoder_batch(struct batch *batch, size_t tokens, uint32_t length, struct batch_size capacity) {
    const uint32_t blocks_each = path_size(0, length).chunks;
    const size_t max_blocks = min_size(min_size(capacity.chunks, capacity.blocks), capacity.tokens / CHUNK_TOKENS);
    while (batch->size.tokens < tokens && batch->size.chunks + blocks_each <= max_blocks &&
           batch->size.trees < capacity.trees) {
        const uint32_t block_table[SEQUENCE_TOKENS / CHUNK_TOKENS] = {batch->size.chunks, batch->size.chunks + 1};
        struct path_place place = path_start();
        path_append(batch, &place, zero_ids, length, block_table, CHUNK_NONE);
        path_pick(batch, batch->size.tokens - 1, 0);
    }
    return batch->size.trees;
}

static bool run_pass(struct backend *backend, const struct net *net, const struct batch *batch, float *logits,
                     struct error *error) {
    const struct pass pass = net_pass(net, batch);
    if (!backend->ops->start(backend, &pass, error) || !backend->ops->finish(backend, logits, error)) {
        error_prefix(error, "warming up on %s", backend->description);
        return false;
    }
    return true;
}

// Encodes a small image, to bring the vision encoder's weights in and to find any fault before the first request does.
static bool warm_up_vision_encoder(struct backend *backend, const struct net *net, struct batch *batch, float *logits,
                                   struct error *error) {
    const uint32_t height = TOKEN_SIDE * (uint32_t)min_size(FIRST_TOKENS, backend->capacity.image_tokens);
    uint8_t *pixels = calloc((size_t)height * TOKEN_SIDE, IMAGE_CHANNELS);
    if (!pixels) {
        return FAIL_MEMORY(error);
    }
    const struct image image = {
        .target_width = TOKEN_SIDE, .target_height = height, .pixels = pixels, .width = TOKEN_SIDE, .height = height};
    batch_set_image(batch, &image, &(uint32_t){0});
    const bool ok = run_pass(backend, net, batch, logits, error);
    batch_clear(batch);
    free(pixels);
    return ok;
}

static bool time_pass(struct sample *sample, size_t tokens, struct backend *backend, const struct net *net,
                      struct batch *batch, float *logits, struct error *error) {
    const uint32_t length = (uint32_t)min_size(min_size(tokens, SEQUENCE_TOKENS), net_max_length(net));
    batch_clear(batch);
    const size_t sequences =
        (net_is_decoder(net) ? fill_decoder_batch : fill_encoder_batch)(batch, tokens, length, backend->capacity);
    const double start = clock_now();
    if (!run_pass(backend, net, batch, logits, error)) {
        return false;
    }
    *sample = (struct sample){net_work(net, 0, length) * (double)sequences, clock_now() - start};
    return true;
}

bool cost_model_measure(struct cost_model *cost, struct backend *backend, const struct net *net, struct batch *batch,
                        float *logits, struct error *error) {
    struct sample cold;
    struct sample small;
    struct sample large;
    if ((net_image_input(net) == IMAGES_VISION_ENCODER &&
         !warm_up_vision_encoder(backend, net, batch, logits, error)) ||
        !time_pass(&cold, FIRST_TOKENS, backend, net, batch, logits, error) ||
        !time_pass(&small, FIRST_TOKENS, backend, net, batch, logits, error)) {
        return false;
    }
    size_t tokens = FIRST_TOKENS;
    do {
        tokens *= GROWTH;
        if (!time_pass(&large, tokens, backend, net, batch, logits, error)) {
            return false;
        }
    } while (large.seconds < enough_seconds && tokens < backend->capacity.tokens);

    // The bounds keep a noisy sample from giving a slope or a fixed time that makes no sense.
    const double average = large.seconds / large.work;
    const double slope = (large.seconds - small.seconds) / fmax(large.work - small.work, 1);
    cost->seconds_per_work = fmin(fmax(slope, average / 2), average);
    cost->fixed_seconds = fmax(large.seconds - cost->seconds_per_work * large.work, 0);
    cost->batch_seconds =
        net_is_decoder(net) && backend->full_pass_tokens ? gpu_decoder_batch_seconds : long_batch_seconds;
    cost->drift = 1;
    cost->early_passes = EARLY_PASSES;
    return true;
}

double cost_model_seconds(const struct cost_model *cost, double work) {
    return cost->drift * (cost->fixed_seconds + cost->seconds_per_work * work);
}

double cost_model_work(const struct cost_model *cost, double seconds) {
    return (seconds / cost->drift - cost->fixed_seconds) / cost->seconds_per_work;
}

// The ratio is clamped and damped, so that one stalled pass changes the predictions only a little. The warm-up itself
// may have been stalled, as when another engine was busy on the device, and then the first passes are far quicker.
void cost_model_observe(struct cost_model *cost, double work, double seconds) {
    const double ratio = seconds / cost_model_seconds(cost, work);
    const bool is_far_quicker = cost->early_passes > 0 && ratio < 0.5;
    cost->drift *= is_far_quicker ? fmax(ratio, 0.1) : pow(fmin(fmax(ratio, 0.5), 2), 0.2);
    cost->early_passes -= cost->early_passes > 0;
}

double cost_model_batch_work(const struct cost_model *cost) {
    return cost->batch_seconds / (cost->drift * cost->seconds_per_work);
}

double cost_model_throughput(const struct cost_model *cost) {
    const double work = cost_model_batch_work(cost);
    return work / cost_model_seconds(cost, work);
}

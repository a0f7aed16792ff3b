#include "arch/rope.h"

#include <math.h>

#include "base/numbers.h"

enum { MAX_POSITIONS = 1 << 24, MAX_GAIN = 16 };

// The defaults are those of Transformers.
static void read_yarn(struct rope *rotation, struct settings_scope scope, size_t max_positions) {
    static const char *const other_gains[] = {"mscale", "mscale_all_dim"};
    for (size_t i = 0; i < COUNT_OF(other_gains); i++) {
        if (settings_has(scope, other_gains[i])) {
            settings_refuse(scope, other_gains[i],
                            "which onepass cannot run (supported: attention_factor, or neither)");
        }
    }
    rotation->original_positions =
        (double)settings_size(scope, "original_max_position_embeddings", (int64_t)max_positions, 1, MAX_POSITIONS);
    rotation->factor = settings_positive(scope, "factor", (double)max_positions / rotation->original_positions);
    if (rotation->factor < 1 || rotation->factor > MAX_POSITIONS) {
        settings_refuse(scope, "factor", "but must be a number from 1 to %d", MAX_POSITIONS);
    }
    rotation->beta_fast = settings_positive(scope, "beta_fast", 32);
    rotation->beta_slow = settings_positive(scope, "beta_slow", 1);
    rotation->gain = settings_positive(scope, "attention_factor", 1 + 0.1 * log(rotation->factor));
    if (rotation->gain > MAX_GAIN) {
        settings_refuse(scope, "attention_factor", "but must be at most %d", MAX_GAIN);
    }
    rotation->truncates = settings_flag(scope, "truncate", true);
}

void rope_read_scaling(struct rope *rotation, struct settings_scope scope, size_t max_positions) {
    const char *key = settings_has(scope, "rope_type") ? "rope_type" : "type";
    if (settings_has(scope, key) && settings_choice(scope, key, (const char *const[]){"default", "yarn", NULL})) {
        read_yarn(rotation, scope, max_positions);
    }
}

bool rope_equals(const struct rope *left, const struct rope *right) {
    return left->theta == right->theta && left->factor == right->factor &&
           left->original_positions == right->original_positions && left->beta_fast == right->beta_fast &&
           left->beta_slow == right->beta_slow && left->gain == right->gain && left->truncates == right->truncates;
}

// Returns the fractional index of the pair that makes this many turns over the original positions.
static double pair_with_turns(const struct rope *rotation, double turns, size_t size) {
    return (double)size * log(rotation->original_positions / (turns * 2 * M_PI)) / (2 * log(rotation->theta));
}

float rope_frequency(const struct rope *rotation, size_t pair, size_t size) {
    const float period = powf((float)rotation->theta, (float)(2 * pair) / (float)size);
    if (rotation->factor == 0) {
        return 1.0F / period;
    }
    double low = pair_with_turns(rotation, rotation->beta_fast, size);
    double high = pair_with_turns(rotation, rotation->beta_slow, size);
    low = fmax(rotation->truncates ? floor(low) : low, 0);
    high = fmin(rotation->truncates ? ceil(high) : high, (double)size - 1);
    const float ramp = ((float)pair - (float)low) / (float)(high == low ? 0.001 : high - low);
    const float unscaled_share = 1 - fminf(fmaxf(ramp, 0), 1);
    return 1.0F / ((float)rotation->factor * period) * (1 - unscaled_share) + 1.0F / period * unscaled_share;
}

float rope_gain(const struct rope *rotation) {
    return rotation->factor == 0 ? 1 : (float)rotation->gain;
}

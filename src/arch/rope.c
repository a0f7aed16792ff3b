#include "arch/rope.h"

#include <math.h>

#include "base/numbers.h"

enum { MAX_POSITIONS = 1 << 24, MAX_GAIN = 16 };

static double read_factor(struct settings_scope scope, double fallback) {
    const double factor = settings_positive(scope, "factor", fallback);
    if (factor < 1 || factor > MAX_POSITIONS) {
        settings_refuse(scope, "factor", "but must be a number from 1 to %d", MAX_POSITIONS);
    }
    return factor;
}

static double read_original_positions(struct settings_scope scope, size_t max_positions) {
    return (double)settings_size(scope, "original_max_position_embeddings", (int64_t)max_positions, 1, MAX_POSITIONS);
}

// The defaults are those of Transformers.
static void read_yarn(struct rope *rotation, struct settings_scope scope, size_t max_positions) {
    static const char *const other_gains[] = {"mscale", "mscale_all_dim"};
    for (size_t i = 0; i < COUNT_OF(other_gains); i++) {
        if (settings_has(scope, other_gains[i])) {
            settings_refuse(scope, other_gains[i],
                            "which onepass cannot run (supported: attention_factor, or neither)");
        }
    }
    rotation->kind = ROPE_YARN;
    rotation->original_positions = read_original_positions(scope, max_positions);
    rotation->factor = read_factor(scope, (double)max_positions / rotation->original_positions);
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

static void read_llama3(struct rope *rotation, struct settings_scope scope, size_t max_positions) {
    rotation->kind = ROPE_LLAMA3;
    rotation->original_positions = read_original_positions(scope, max_positions);
    rotation->factor = read_factor(scope, SETTING_REQUIRED);
    rotation->beta_slow = settings_positive(scope, "low_freq_factor", SETTING_REQUIRED);
    rotation->beta_fast = settings_positive(scope, "high_freq_factor", SETTING_REQUIRED);
    if (rotation->beta_fast < rotation->beta_slow) {
        settings_refuse(scope, "high_freq_factor", "but must be at least low_freq_factor");
    }
}

// Dynamic scaling starts only past max_positions, which no prompt reaches.
void rope_read_any_scaling(struct rope *rotation, struct settings_scope scope, size_t max_positions) {
    enum { PLAIN, DYNAMIC, YARN, LLAMA3, LINEAR, PROPORTIONAL };
    static const char *const types[] = {"default", "dynamic", "yarn", "llama3", "linear", "proportional", NULL};
    const char *key = settings_has(scope, "rope_type") ? "rope_type" : "type";
    const size_t type = settings_has(scope, key) ? settings_choice(scope, key, types) : PLAIN;
    const char *share_key = "partial_rotary_factor";
    const double share = settings_has(scope, share_key) ? settings_positive(scope, share_key, 1) : 1;
    if (type == PROPORTIONAL ? share > 1 : share != 1) {
        settings_refuse(scope, share_key, "but must be 1, or less with the rope_type \"proportional\"");
    }
    if (type == YARN) {
        read_yarn(rotation, scope, max_positions);
    } else if (type == LLAMA3) {
        read_llama3(rotation, scope, max_positions);
    } else if (type == LINEAR || type == PROPORTIONAL) {
        rotation->kind = ROPE_LINEAR;
        rotation->factor = read_factor(scope, type == LINEAR ? SETTING_REQUIRED : 1);
        rotation->rotated_share = share;
    }
}

bool rope_equals(const struct rope *left, const struct rope *right) {
    return left->theta == right->theta && left->kind == right->kind && left->rotated_share == right->rotated_share &&
           left->factor == right->factor && left->original_positions == right->original_positions &&
           left->beta_fast == right->beta_fast && left->beta_slow == right->beta_slow && left->gain == right->gain &&
           left->truncates == right->truncates;
}

// Returns the fractional index of the pair that makes this many turns over the original positions.
static double pair_with_turns(const struct rope *rotation, double turns, size_t size) {
    return (double)size * log(rotation->original_positions / (turns * 2 * M_PI)) / (2 * log(rotation->theta));
}

static float llama3_frequency(const struct rope *rotation, float plain) {
    const float turns = (float)rotation->original_positions / ((float)(2 * M_PI) / plain);
    if (turns >= rotation->beta_fast || turns <= rotation->beta_slow) {
        return turns >= rotation->beta_fast ? plain : plain / (float)rotation->factor;
    }
    const float unscaled_share =
        (turns - (float)rotation->beta_slow) / (float)(rotation->beta_fast - rotation->beta_slow);
    return (1 - unscaled_share) * plain / (float)rotation->factor + unscaled_share * plain;
}

float rope_frequency(const struct rope *rotation, size_t pair, size_t size) {
    const float period = powf((float)rotation->theta, (float)(2 * pair) / (float)size);
    if (rotation->kind == ROPE_PLAIN) {
        return 1.0F / period;
    }
    if (rotation->kind == ROPE_LINEAR) {
        return pair < (size_t)(rotation->rotated_share * (double)size / 2) ? 1.0F / period / (float)rotation->factor
                                                                           : 0;
    }
    if (rotation->kind == ROPE_LLAMA3) {
        return llama3_frequency(rotation, 1.0F / period);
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
    return rotation->kind == ROPE_YARN ? (float)rotation->gain : 1;
}

#include "image/sizing.h"

#include <math.h>

static const double token_pixels = TOKEN_SIDE * TOKEN_SIDE;

// A size in tokens.
struct grid {
    double columns;
    double rows;
};

static struct grid shrunk(double width, double height, double pixels) {
    const double scale = sqrt(height * width / pixels);
    return (struct grid){fmax(1, floor(width / scale / TOKEN_SIDE)), fmax(1, floor(height / scale / TOKEN_SIDE))};
}

// Transformers' smart_resize, with its operations in its order: each rounding shows in some size.
static struct grid grid_by_rule(double width, double height, struct image_rule rule) {
    const struct grid nearest = {nearbyint(width / TOKEN_SIDE), nearbyint(height / TOKEN_SIDE)};
    const double pixels = nearest.columns * nearest.rows * token_pixels;
    if (pixels > (double)rule.max_pixels) {
        return shrunk(width, height, (double)rule.max_pixels);
    }
    if (pixels < (double)rule.min_pixels || pixels == 0) {
        const double scale = sqrt(fmax((double)rule.min_pixels, 1) / (height * width));
        return (struct grid){ceil(width * scale / TOKEN_SIDE), ceil(height * scale / TOKEN_SIDE)};
    }
    return nearest;
}

bool image_choose_target(struct image_target *target, uint32_t width, uint32_t height, struct image_rule rule,
                         uint32_t max_tokens, struct error *error) {
    if (fmax(width, height) / fmin(width, height) > IMAGE_MAX_SIDE_RATIO) {
        return FAIL(error, ERROR_INVALID, "The image is %u x %u pixels, and one side may be at most %d times the other",
                    width, height, IMAGE_MAX_SIDE_RATIO);
    }
    struct grid grid = grid_by_rule(width, height, rule);
    const double tokens = grid.columns * grid.rows;
    if (tokens > max_tokens) {
        grid = shrunk(width, height, max_tokens * token_pixels);
        // A side that was raised to one token leaves the other too long.
        grid = (struct grid){fmin(grid.columns, max_tokens), fmin(grid.rows, max_tokens)};
    }
    *target = (struct image_target){(uint32_t)grid.columns * TOKEN_SIDE, (uint32_t)grid.rows * TOKEN_SIDE,
                                    tokens > max_tokens ? (uint32_t)fmin(tokens, UINT32_MAX) : 0};
    return true;
}

// Builds plans for a mock decoder, and submits them as jobs that check their own readouts.
#pragma once

#include "engine/engine.h"

struct mock_task {
    struct job job;
    struct arena arena;
    struct segment *segments;
    size_t count;
    size_t extra_rounds; // of the same plan
};

struct mock_task *mock_task_new(size_t max_segments);
void mock_task_free(struct mock_task *task);

// Adds the first `length` tokens of the text with this number, which is above 0. Different texts share no token.
struct segment *mock_text(struct mock_task *task, const struct segment *parent, int32_t text, uint32_t length);

// As mock_text. A state is marked as worth keeping, and a question is read at its last token.
struct segment *mock_state(struct mock_task *task, const struct segment *parent, int32_t text, uint32_t length);
struct segment *mock_question(struct mock_task *task, const struct segment *parent, int32_t text, uint32_t length);

// Adds the image with this number, `across` tokens wide and `down` tokens high.
struct segment *mock_image(struct mock_task *task, const struct segment *parent, uint8_t image, uint32_t across,
                           uint32_t down);

// Returns how many references to images the running passes hold, over all tasks.
int mock_images_held(void);

// Returns a random plan made of a few texts and images, so that prefixes of any length recur within and between plans.
struct mock_task *mock_random_task(unsigned *seed, uint32_t max_path);

// The job fails with ERROR_INTERNAL if any readout is not its own.
struct mock_task *mock_submit(struct engine *engine, struct mock_task *task, double seconds);

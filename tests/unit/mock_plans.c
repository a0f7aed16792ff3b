#include "mock_plans.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "mock_decoder.h"

enum { TEXT_IDS = 1 << 15, MAX_RANDOM_SEGMENTS = 48 };

struct mock_task *mock_task_new(size_t max_segments) {
    struct mock_task *task = calloc(1, sizeof *task);
    job_init(&task->job);
    task->segments = ARENA_NEW(&task->arena, struct segment, max_segments);
    return task;
}

void mock_task_free(struct mock_task *task) {
    job_destroy(&task->job);
    arena_free(&task->arena);
    free(task);
}

struct segment *mock_text(struct mock_task *task, const struct segment *parent, int32_t text, uint32_t length) {
    int32_t *ids = ARENA_NEW(&task->arena, int32_t, length);
    for (size_t i = 0; i < length; i++) {
        ids[i] = text * TEXT_IDS + (int32_t)i;
    }
    struct segment *segment = &task->segments[task->count++];
    *segment = (struct segment){.ids = ids, .length = length, .parent = parent, .causal = true};
    return segment;
}

struct segment *mock_state(struct mock_task *task, const struct segment *parent, int32_t text, uint32_t length) {
    struct segment *segment = mock_text(task, parent, text, length);
    segment->worth_keeping = true;
    return segment;
}

struct segment *mock_question(struct mock_task *task, const struct segment *parent, int32_t text, uint32_t length) {
    static const struct pick picks[] = {{0, 5}, {0, 3}};
    struct segment *segment = mock_text(task, parent, text, length);
    uint32_t *read = ARENA_NEW(&task->arena, uint32_t, 1);
    *read = length - 1;
    segment->reads = read;
    segment->read_count = 1;
    segment->picks = picks;
    segment->pick_count = COUNT_OF(picks);
    return segment;
}

static atomic_int images_held;

static void hold_image(struct image_keeper *keeper) {
    (void)keeper;
    images_held++;
}

static void release_image(struct image_keeper *keeper) {
    (void)keeper;
    images_held--;
}

int mock_images_held(void) {
    return images_held;
}

struct segment *mock_image(struct mock_task *task, const struct segment *parent, uint8_t image, uint32_t across,
                           uint32_t down) {
    static struct image_keeper keeper = {hold_image, release_image};
    struct image *shown = ARENA_NEW(&task->arena, struct image, 1);
    *shown = (struct image){&keeper, {image}, .target_width = across * TOKEN_SIDE, .target_height = down * TOKEN_SIDE};
    struct segment *segment = mock_text(task, parent, 9, across * down);
    segment->image = shown;
    return segment;
}

static uint32_t path_length(const struct segment *segment) {
    uint32_t length = 0;
    for (; segment; segment = segment->parent) {
        length += segment->length;
    }
    return length;
}

static uint32_t below(unsigned *seed, size_t limit) {
    return (uint32_t)((size_t)rand_r(seed) * limit / ((size_t)RAND_MAX + 1));
}

static void read_anywhere(struct mock_task *task, struct segment *segment, unsigned *seed) {
    segment->read_count = 1 + below(seed, 3);
    segment->pick_count = 1 + below(seed, 4);
    uint32_t *reads = ARENA_NEW(&task->arena, uint32_t, segment->read_count);
    struct pick *picks = ARENA_NEW(&task->arena, struct pick, segment->pick_count);
    for (size_t i = 0; i < segment->read_count; i++) {
        reads[i] = below(seed, segment->length);
    }
    for (size_t i = 0; i < segment->pick_count; i++) {
        picks[i] = (struct pick){below(seed, segment->read_count), below(seed, 3)};
    }
    segment->reads = reads;
    segment->picks = picks;
}

static uint32_t random_length(unsigned *seed, uint32_t max_path) {
    static const uint32_t common[] = {0, 1, 2, 40, 61, 62, 63, 64, 65, 66, 127, 128, 200, 570};
    const uint32_t kind = below(seed, 8);
    return kind < 5 ? common[below(seed, COUNT_OF(common))] : below(seed, kind == 5 ? max_path + 1 : 80);
}

struct mock_task *mock_random_task(unsigned *seed, uint32_t max_path) {
    struct mock_task *task = mock_task_new(MAX_RANDOM_SEGMENTS + 1);
    const bool is_balanced = below(seed, 16) == 0; // deeper than the forks that a job may hold
    const size_t count = is_balanced ? MAX_RANDOM_SEGMENTS : 1 + below(seed, below(seed, 4) ? 6 : MAX_RANDOM_SEGMENTS);
    for (size_t i = 0; i < count; i++) {
        const bool is_root = i == 0 || (!is_balanced && below(seed, 10) == 0);
        const struct segment *parent = is_root ? NULL : &task->segments[is_balanced ? (i - 1) / 2 : below(seed, i)];
        const uint32_t wanted = is_balanced ? 34 + below(seed, 40) : random_length(seed, max_path);
        const uint32_t length = (uint32_t)min_size(wanted, max_path - path_length(parent));
        const int32_t text = 1 + (int32_t)(is_balanced ? i % 2 : below(seed, 3));
        const uint32_t use = below(seed, i < 2 ? 2 : 6);
        if (use < 2 && length > 0 && length < 200 && below(seed, 3) == 0) {
            const uint32_t across = length % 2 ? 1 : length % 5 ? 2 : 10;
            mock_image(task, parent, (uint8_t)text, across, length / across)->worth_keeping = below(seed, 2);
            continue;
        }
        struct segment *segment = (use < 3 || length == 0 ? mock_text : mock_question)(task, parent, text, length);
        segment->worth_keeping = use < 2 && below(seed, 4) > 0;
        if (use == 2 && length > 0) {
            read_anywhere(task, segment, seed);
        }
    }
    const struct segment *last = &task->segments[count - 1];
    const uint32_t room = max_path - path_length(last);
    mock_question(task, room ? last : NULL, 4, 1 + below(seed, room ? min_size(room, 70) : 70));
    task->extra_rounds = below(seed, 8) == 0;
    return task;
}

// Fills in the mock_token of each of the path's tokens, and returns the position that follows it.
static uint32_t lay_out(int32_t *tokens, const struct segment *segment) {
    const uint32_t start = segment->parent ? lay_out(tokens, segment->parent) : 0;
    const struct image *image = segment->image;
    tokens += path_length(segment->parent);
    for (uint32_t i = 0; i < segment->length; i++) {
        tokens[i] = image ? mock_token(mock_feature(image, i), start, image_token_place(image, i))
                          : mock_token(segment->ids[i], start + i, (struct grid_place){0});
    }
    return start +
           (image ? (uint32_t)max_size(image->target_width, image->target_height) / TOKEN_SIDE : segment->length);
}

static bool are_own(const float *readouts, const struct segment *segment) {
    const size_t length = path_length(segment);
    int32_t *ids = calloc(length + 1, sizeof *ids);
    uint64_t *states = calloc(length + 1, sizeof *states);
    lay_out(ids, segment);
    mock_states(states, ids, length);
    bool same = true;
    for (size_t i = 0; i < segment->pick_count; i++) {
        const struct pick pick = segment->picks[i];
        same &= readouts[i] == mock_logit(states[length - segment->length + segment->reads[pick.read]], pick.table_row);
    }
    free(ids);
    free(states);
    return same;
}

static bool advance(void *context, struct plan *next, const float *readouts, struct error *error) {
    struct mock_task *task = context;
    for (size_t i = 0; i < task->count; i++) {
        if (task->segments[i].pick_count > 0 && !are_own(readouts, &task->segments[i])) {
            return FAIL(error, ERROR_INTERNAL, "segment %zu did not see its own path", i);
        }
        readouts += task->segments[i].pick_count;
    }
    next->segment_count = task->extra_rounds-- > 0 ? task->count : 0;
    return true;
}

struct mock_task *mock_submit(struct engine *engine, struct mock_task *task, double seconds) {
    task->job.plan = (struct plan){task->segments, task->count};
    task->job.deadline = clock_now() + seconds;
    task->job.advance = advance;
    task->job.context = task;
    engine_submit(engine, &task->job);
    return task;
}

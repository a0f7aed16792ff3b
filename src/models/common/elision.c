// In most text a token depends only on what is near it, so a cut spoils a few tokens, and a margin absorbs those. That
// fails in two places. In a run, which repeats a short text, a token's place depends on the distance to the run's ends,
// so a run loses only whole periods of its tokens. And a tokenizer may group digits from the start of their number, so
// a cut ends only where encodings that start at different characters come to agree.
#include "models/common/elision.h"

#include "base/numbers.h"
#include "base/utf8.h"

enum {
    LONG_STRETCH = 1 << 20,
    MARGIN = 16 << 10, // also the size of the text that is tested for a run, or for agreement
    MAX_PERIOD = 1024,
    RUN_SAMPLE = 64 << 10,
    MAX_STEPS = 16, // of the search for each side of a cut
    STARTS_TRIED = 3,
};

// Bytes [start, end) of a stretch.
struct range {
    size_t start;
    size_t end;
};

struct stretch {
    struct str text;
    const struct prompt *prompt;
    struct arena scratch;
    bool failed;
    struct range middle; // the bytes that may go
    struct range cuts[2 * MAX_STEPS + 1];
    size_t cut_count;
};

// Returns no tokens after a failure. They last until the next call.
static struct tokens encode(struct stretch *stretch, size_t start, size_t end, bool ranges) {
    arena_free(&stretch->scratch);
    const struct str text = stretch->text;
    start = utf8_start(text, start);
    end = end < text.size ? utf8_start(text, end) : text.size;
    struct tokens tokens;
    stretch->failed =
        stretch->failed ||
        !tokenizer_encode(&tokens, stretch->prompt->vocabulary->tokenizer, (struct str){text.data + start, end - start},
                          (struct encode_options){.ranges = ranges}, &stretch->scratch, stretch->prompt->error);
    return stretch->failed ? (struct tokens){0} : tokens;
}

// Returns a number of bytes at one end that holds more than `count` tokens and a margin, or else the whole size.
static size_t bytes_for(struct stretch *stretch, size_t count, bool at_end) {
    const size_t size = stretch->text.size;
    for (size_t bytes = MARGIN; bytes < size / 2; bytes *= 2) {
        const size_t start = at_end ? size - bytes : 0;
        if (encode(stretch, start, start + bytes, false).count > count) {
            return bytes + MARGIN;
        }
    }
    return size;
}

// Returns the period of the run that holds the margin from `at` on, or 0 if there is none.
static size_t find_run(struct range *run, struct str text, size_t at) {
    size_t period = 1;
    while (memcmp(text.data + at, text.data + at + period, MARGIN - period) != 0) {
        if (++period > MAX_PERIOD) {
            return 0;
        }
    }
    *run = (struct range){at, at + MARGIN};
    while (run->start > 0 && text.data[run->start - 1] == text.data[run->start - 1 + period]) {
        run->start--;
    }
    while (run->end < text.size && text.data[run->end] == text.data[run->end - period]) {
        run->end++;
    }
    return period;
}

// Returns after how many bytes a run's tokens repeat, or 0 if they do not.
static size_t token_period(struct stretch *stretch, struct range run, size_t period) {
    const struct tokens tokens = encode(stretch, run.start, run.start + RUN_SAMPLE, true);
    const size_t first = tokens.count / 4;
    for (size_t shift = 1; shift <= min_size(first, (size_t)4 * MAX_PERIOD); shift++) {
        const size_t bytes = tokens.ranges[first + shift].start - tokens.ranges[first].start;
        if (bytes > 0 && bytes % period == 0 &&
            memcmp(tokens.ids + first, tokens.ids + first + shift, 2 * first * sizeof *tokens.ids) == 0) {
            return bytes;
        }
    }
    return 0;
}

static void cut_run(struct stretch *stretch, struct range run, size_t period) {
    const size_t start = max_size(run.start + MARGIN, stretch->middle.start);
    const size_t end = min_size(run.end - MARGIN, stretch->middle.end);
    const size_t step = start + RUN_SAMPLE < end ? token_period(stretch, run, period) : 0;
    if (step > 0) {
        stretch->cuts[stretch->cut_count++] = (struct range){start, start + (end - start) / step * step};
    }
}

// Returns whether the margin from `at` on ends in the same tokens, at whichever character its encoding starts.
static bool starts_agree(struct stretch *stretch, size_t at) {
    enum { COMPARED = 16 };
    int32_t last[COMPARED];
    const size_t end = at + MARGIN;
    for (size_t tried = 0; tried < STARTS_TRIED; tried++, at = utf8_end(stretch->text, at + 1)) {
        const struct tokens tokens = encode(stretch, at, end, false);
        if (tokens.count < (size_t)2 * COMPARED ||
            (tried > 0 && memcmp(last, tokens.ids + tokens.count - COMPARED, sizeof last) != 0)) {
            return false;
        }
        memcpy(last, tokens.ids + tokens.count - COMPARED, sizeof last);
    }
    return true;
}

// Moves the middle's start past the runs that it lies in, and shortens those. Returns whether the middle may start
// there.
static bool settle_start(struct stretch *stretch) {
    struct range *middle = &stretch->middle;
    for (size_t step = 0; step < MAX_STEPS && middle->start < middle->end; step++) {
        struct range run;
        const size_t period = find_run(&run, stretch->text, middle->start - MARGIN);
        if (period == 0) {
            return true;
        }
        cut_run(stretch, run, period);
        middle->start = run.end + MARGIN / 2;
    }
    return false;
}

// Moves the middle's end back in the same way, and also past text on which encodings do not agree.
static bool settle_end(struct stretch *stretch) {
    struct range *middle = &stretch->middle;
    for (size_t step = 0; step < MAX_STEPS && middle->start < middle->end; step++) {
        struct range run;
        const size_t period = find_run(&run, stretch->text, middle->end);
        if (period > 0) {
            cut_run(stretch, run, period);
            middle->end = run.start - min_size(run.start, MARGIN / 2);
        } else if (starts_agree(stretch, middle->end)) {
            return true;
        } else {
            middle->end -= min_size(middle->end, (size_t)MARGIN << step);
        }
    }
    return false;
}

// Lists the cuts from left to right.
static void find_cuts(struct stretch *stretch, struct elision elision) {
    const size_t size = stretch->text.size;
    const size_t first = bytes_for(stretch, elision.first_tokens, false);
    stretch->middle = (struct range){first, first < size ? size - bytes_for(stretch, elision.last_tokens, true) : 0};
    const bool may_start = settle_start(stretch);
    size_t later = stretch->cut_count;
    if (settle_end(stretch) && may_start) {
        stretch->cuts[stretch->cut_count++] = stretch->middle;
    }
    for (size_t last = stretch->cut_count; later + 1 < last; later++, last--) {
        const struct range cut = stretch->cuts[later];
        stretch->cuts[later] = stretch->cuts[last - 1];
        stretch->cuts[last - 1] = cut;
    }
}

// Removes bytes of the prompt's text that hold no control text.
static void remove_bytes(struct prompt *prompt, size_t start, size_t end) {
    memmove(prompt->text.data + start, prompt->text.data + end, prompt->text.size - end + 1);
    prompt->text.size -= end - start;
    for (size_t i = prompt->trusted_count; i > 0 && prompt->trusted[i - 1].start >= end; i--) {
        prompt->trusted[i - 1].start -= (uint32_t)(end - start);
        prompt->trusted[i - 1].end -= (uint32_t)(end - start);
    }
}

static bool shorten_stretch(struct prompt *prompt, struct elision elision, size_t start, size_t end) {
    if (end - start <= LONG_STRETCH) {
        return true;
    }
    const struct str text = bytes_str(&prompt->text);
    start = utf8_start(text, start);
    end = end < text.size ? utf8_start(text, end) : end;
    struct stretch stretch = {.text = {text.data + start, end - start}, .prompt = prompt};
    find_cuts(&stretch, elision);
    arena_free(&stretch.scratch);
    for (size_t i = stretch.cut_count; i-- > 0;) {
        const struct range cut = stretch.cuts[i];
        remove_bytes(prompt, start + utf8_start(stretch.text, cut.start), start + utf8_start(stretch.text, cut.end));
    }
    return !stretch.failed;
}

// Works from the right, so that a cut moves no stretch that is still to come.
bool elision_shorten(struct prompt *prompt, struct elision elision) {
    const size_t borders[] = {prompt->text.size - elision.back, elision.front};
    bool ok = !prompt->text.failed || FAIL_MEMORY(prompt->error);
    for (size_t i = prompt->trusted_count + 1; ok && i-- > 0;) {
        const size_t start = i > 0 ? prompt->trusted[i - 1].end : 0;
        size_t end = i < prompt->trusted_count ? prompt->trusted[i].start : prompt->text.size;
        for (size_t border = 0; border < COUNT_OF(borders); border++) {
            if (start < borders[border] && borders[border] < end) {
                ok = ok && shorten_stretch(prompt, elision, borders[border], end);
                end = borders[border];
            }
        }
        ok = ok && shorten_stretch(prompt, elision, start, end);
    }
    return ok;
}

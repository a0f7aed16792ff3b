// Each word's probabilities become spans.
#include "models/vela/words.h"

#include "base/numbers.h"
#include "types/request.h"

enum { NO_LABEL = -1 };

static float probability_of(struct labelling labelling, size_t word, size_t label) {
    return labelling.probabilities[word * labelling.label_count + label];
}

static int16_t best_label(struct labelling labelling, size_t word, float threshold) {
    size_t best = 0;
    for (size_t label = 1; label < labelling.label_count; label++) {
        best = probability_of(labelling, word, label) > probability_of(labelling, word, best) ? label : best;
    }
    return (int16_t)(probability_of(labelling, word, best) > threshold ? (int)best : NO_LABEL);
}

// The words [first, end) of one unit take one label, from the first that has any to the last.
static void unify(int16_t *labels, struct labelling labelling, size_t first, size_t end) {
    while (first < end && labels[first] == NO_LABEL) {
        first++;
    }
    while (end > first && labels[end - 1] == NO_LABEL) {
        end--;
    }
    if (end - first < 2) {
        return;
    }
    double votes[QUESTION_MAX_OPTIONS] = {0};
    for (size_t word = first; word < end; word++) {
        if (labels[word] != NO_LABEL) {
            votes[labels[word]] += probability_of(labelling, word, (size_t)labels[word]);
        }
    }
    int16_t winner = labels[first];
    for (size_t word = first; word < end; word++) {
        if (labels[word] != NO_LABEL && votes[labels[word]] > votes[winner]) {
            winner = labels[word];
        }
    }
    for (size_t word = first; word < end; word++) {
        labels[word] = winner;
    }
}

// Whether anything is left of it.
static bool settle(struct span *span, const struct words *words) {
    words_trim(&span->start, &span->end, words);
    if (span->start >= span->end) {
        return false;
    }
    const size_t first_byte = words->bytes[span->start];
    span->text = (struct str){words->text.data + first_byte, words->bytes[span->end] - first_byte};
    return true;
}

size_t spans_decode(struct span *spans, int16_t *labels, struct labelling labelling, float threshold) {
    const struct word *words = labelling.words->items;
    for (size_t word = 0, first = 0; word < labelling.word_count; word++) {
        labels[word] = best_label(labelling, word, threshold);
        if (word + 1 == labelling.word_count || words[word].unit == NO_UNIT ||
            words[word + 1].unit != words[word].unit) {
            unify(labels, labelling, first, word + 1);
            first = word + 1;
        }
    }
    size_t count = 0;
    for (size_t first = 0, end = 0; first < labelling.word_count; first = end) {
        while (end < labelling.word_count && labels[end] == labels[first]) {
            end++;
        }
        if (labels[first] != NO_LABEL) {
            struct span *span = &spans[count];
            *span =
                (struct span){.label = (size_t)labels[first], .start = words[first].start, .end = words[end - 1].end};
            for (size_t word = first; word < end; word++) {
                span->probability += probability_of(labelling, word, span->label) / (double)(end - first);
            }
            count += settle(span, labelling.words);
        }
    }
    return count;
}

size_t spans_clip(struct span *spans, size_t count, const struct words *words, size_t start, size_t end) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        struct span span = spans[i];
        span.start = max_size(span.start, start);
        span.end = min_size(span.end, end);
        if (settle(&span, words)) {
            span.start -= start;
            span.end -= start;
            spans[kept++] = span;
        }
    }
    return kept;
}

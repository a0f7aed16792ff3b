// A normalizer or a pre-tokenizer, as a flat list of steps.
#pragma once

#include "tokenizer/charsmap.h"
#include "tokenizer/pattern.h"
#include "json/json.h"

enum { MAX_STEPS = 16 };

enum step_kind { STEP_NFC, STEP_NFD, STEP_MAP, STEP_CHARSMAP, STEP_STRIP, STEP_REPLACE, STEP_PREPEND, STEP_SPLIT };

// What becomes of a match.
enum split_behavior { SPLIT_ISOLATED, SPLIT_REMOVED, SPLIT_WITH_PREVIOUS, SPLIT_WITH_NEXT, SPLIT_CONTIGUOUS };

struct step {
    enum step_kind kind;
    character_rule *rule;         // map
    struct charsmap charsmap;     // charsmap
    bool strips_left;             // strip
    bool strips_right;            // strip
    struct pattern pattern;       // replace, split
    struct str text;              // replace, prepend
    bool unless_present;          // prepend
    bool only_at_start;           // prepend: of the original text
    bool invert;                  // split: the matches are what lies between the pattern's
    enum split_behavior behavior; // split
};

struct steps {
    struct step items[MAX_STEPS];
    size_t count;
    bool byte_level;    // the vocabulary spells bytes, not characters
    bool needs_origins; // even for the ids alone
    struct arena texts;
};

// `config` is NULL for none. Free the steps after a failure too.
bool steps_read_normalizer(struct steps *out, const struct json *config, struct error *error);
bool steps_read_pre_tokenizer(struct steps *out, const struct json *config, struct error *error);
void steps_free(struct steps *steps);

// One thread's memory for running a list of steps. It starts zeroed.
struct step_memory {
    bool tracks_origins;
    bool continues; // as in encode_options
    struct matcher matcher;
    struct rewriter rewriters[MAX_STEPS];
};

void step_memory_free(struct step_memory *memory, const struct steps *steps);

// Returns false to stop the run.
typedef bool piece_sink(void *context, struct piece piece);

// Gives `sink` each piece that comes out of the steps, in order. None is empty. Returns false if stopped or failed.
bool steps_run(const struct steps *steps, struct piece piece, piece_sink *sink, void *context,
               struct step_memory *memory, struct error *error);

// Reads tokenizer.json's normalizers and pre-tokenizers as steps, and runs them. A run is depth first: a piece goes all
// the way to the sink before the next is cut, so no list of pieces is kept.
#include "tokenizer/steps.h"

#include "base/numbers.h"
#include "tokenizer/bert_text.h"
#include "tokenizer/fields.h"
#include "tokenizer/nfc.h"
#include "tokenizer/unicode.h"

enum { STEP_TEXT_MAX_SIZE = 256 };

typedef bool part_reader(struct steps *steps, const struct json *config, struct error *error);

struct part {
    const char *type;
    part_reader *read;
};

// Takes over the step's pattern, whatever happens.
static bool add_step(struct steps *steps, struct step step, struct error *error) {
    if (steps->count == MAX_STEPS) {
        pattern_free(&step.pattern);
        return FAIL(error, ERROR_FILE, "more steps than the limit of %d", MAX_STEPS);
    }
    steps->items[steps->count++] = step;
    return !steps->byte_level || FAIL(error, ERROR_FILE, "a step after ByteLevel is not supported");
}

static bool keep_text(struct str *out, struct steps *steps, const struct json *config, const char *name,
                      size_t least_size, struct error *error) {
    if (!field_string(out, config, name, error)) {
        return false;
    }
    if (out->size < least_size || out->size > STEP_TEXT_MAX_SIZE) {
        return FAIL(error, ERROR_FILE, "%s must have %zu to %d bytes", name, least_size, STEP_TEXT_MAX_SIZE);
    }
    out->data = arena_copy(&steps->texts, *out);
    return out->data || FAIL_MEMORY(error);
}

static bool add_with_pattern(struct steps *steps, struct step step, const struct json *config, struct error *error) {
    const struct json *pattern = field_of_type(config, "pattern", JSON_OBJECT, error);
    struct str regex;
    const bool ok =
        pattern && (json_get(pattern, "Regex")
                        ? field_string(&regex, pattern, "Regex", error) && pattern_compile(&step.pattern, regex, error)
                        : keep_text(&step.pattern.literal, steps, pattern, "String", 1, error));
    if (!ok) {
        pattern_free(&step.pattern);
    }
    return ok && add_step(steps, step, error);
}

static bool read_choice(size_t *out, const struct json *config, const char *name, const char *const *choices,
                        size_t count, struct error *error) {
    struct str text;
    if (!field_string(&text, config, name, error)) {
        return false;
    }
    for (*out = 0; *out < count; ++*out) {
        if (str_is(text, choices[*out])) {
            return true;
        }
    }
    return FAIL(error, ERROR_FILE, "%s \"%.*s\" is not supported", name, STR_SHOWN(text));
}

static bool read_nfc(struct steps *steps, const struct json *config, struct error *error) {
    (void)config;
    return add_step(steps, (struct step){.kind = STEP_NFC}, error);
}

static bool read_nfd(struct steps *steps, const struct json *config, struct error *error) {
    (void)config;
    return add_step(steps, (struct step){.kind = STEP_NFD}, error);
}

static bool add_map(struct steps *steps, character_rule *rule, struct error *error) {
    return add_step(steps, (struct step){.kind = STEP_MAP, .rule = rule}, error);
}

static bool read_lowercase(struct steps *steps, const struct json *config, struct error *error) {
    (void)config;
    return add_map(steps, unicode_lower, error);
}

static bool read_bert_normalizer(struct steps *steps, const struct json *config, struct error *error) {
    bool cleans = true;
    bool pads_ideographs = true;
    bool lowers = true;
    if (!field_flag(&cleans, config, "clean_text", error) ||
        !field_flag(&pads_ideographs, config, "handle_chinese_chars", error) ||
        !field_flag(&lowers, config, "lowercase", error)) {
        return false;
    }
    bool drops_accents = lowers;
    return field_flag(&drops_accents, config, "strip_accents", error) &&
           (!cleans || add_map(steps, bert_clean, error)) &&
           (!pads_ideographs || add_map(steps, bert_pad_ideograph, error)) &&
           (!drops_accents || (read_nfd(steps, config, error) && add_map(steps, bert_drop_accent, error))) &&
           (!lowers || add_map(steps, unicode_lower, error));
}

static bool read_precompiled(struct steps *steps, const struct json *config, struct error *error) {
    struct step step = {.kind = STEP_CHARSMAP};
    struct str base64;
    return field_string(&base64, config, "precompiled_charsmap", error) &&
           charsmap_read(&step.charsmap, base64, &steps->texts, error) && add_step(steps, step, error);
}

static bool read_strip(struct steps *steps, const struct json *config, struct error *error) {
    struct step step = {.kind = STEP_STRIP};
    return field_flag(&step.strips_left, config, "strip_left", error) &&
           field_flag(&step.strips_right, config, "strip_right", error) && add_step(steps, step, error);
}

static bool read_replace(struct steps *steps, const struct json *config, struct error *error) {
    struct step step = {.kind = STEP_REPLACE};
    return keep_text(&step.text, steps, config, "content", 0, error) && add_with_pattern(steps, step, config, error);
}

static bool read_prepend(struct steps *steps, const struct json *config, struct error *error) {
    struct step step = {.kind = STEP_PREPEND};
    return keep_text(&step.text, steps, config, "prepend", 1, error) && add_step(steps, step, error);
}

static bool read_split(struct steps *steps, const struct json *config, struct error *error) {
    static const char *const behaviors[] = {
        [SPLIT_ISOLATED] = "Isolated",
        [SPLIT_REMOVED] = "Removed",
        [SPLIT_WITH_PREVIOUS] = "MergedWithPrevious",
        [SPLIT_WITH_NEXT] = "MergedWithNext",
        [SPLIT_CONTIGUOUS] = "Contiguous",
    };
    size_t behavior;
    bool invert = false;
    return read_choice(&behavior, config, "behavior", behaviors, COUNT_OF(behaviors), error) &&
           field_flag(&invert, config, "invert", error) &&
           add_with_pattern(
               steps, (struct step){.kind = STEP_SPLIT, .behavior = (enum split_behavior)behavior, .invert = invert},
               config, error);
}

static bool read_whitespace_split(struct steps *steps, const struct json *config, struct error *error) {
    (void)config;
    const struct step step = {.kind = STEP_SPLIT, .pattern.is_in_class = unicode_is_space, .behavior = SPLIT_REMOVED};
    return add_step(steps, step, error);
}

static bool read_bert_pre_tokenizer(struct steps *steps, const struct json *config, struct error *error) {
    return read_whitespace_split(steps, config, error) &&
           add_step(steps, (struct step){.kind = STEP_SPLIT, .pattern.is_in_class = bert_is_punctuation}, error);
}

static bool is_number(uint32_t code_point) {
    return unicode_class(code_point) == CLASS_NUMBER;
}

static bool read_digits(struct steps *steps, const struct json *config, struct error *error) {
    bool is_individual = false;
    const bool ok = field_flag(&is_individual, config, "individual_digits", error);
    const enum split_behavior behavior = is_individual ? SPLIT_ISOLATED : SPLIT_CONTIGUOUS;
    return ok &&
           add_step(steps, (struct step){.kind = STEP_SPLIT, .pattern.is_in_class = is_number, .behavior = behavior},
                    error);
}

static bool read_byte_level(struct steps *steps, const struct json *config, struct error *error) {
    const struct step prefix = {.kind = STEP_PREPEND, .text = STR(" "), .unless_present = true};
    const struct step split = {.kind = STEP_SPLIT, .pattern.scanner = word_scanner_for(STR(GPT2_PATTERN))};
    bool add_prefix_space = true;
    bool use_regex = true;
    if (steps->byte_level) {
        return FAIL(error, ERROR_FILE, "a second ByteLevel is not supported");
    }
    steps->byte_level = field_flag(&add_prefix_space, config, "add_prefix_space", error) &&
                        field_flag(&use_regex, config, "use_regex", error) &&
                        (!add_prefix_space || add_step(steps, prefix, error)) &&
                        (!use_regex || add_step(steps, split, error));
    return steps->byte_level;
}

static bool read_metaspace(struct steps *steps, const struct json *config, struct error *error) {
    enum { ALWAYS, FIRST, NEVER };
    static const char *const schemes[] = {[ALWAYS] = "always", [FIRST] = "first", [NEVER] = "never"};
    struct str marker;
    size_t scheme = ALWAYS;
    bool add_prefix_space = true; // the older spelling of the scheme
    bool splits = true;
    if (!keep_text(&marker, steps, config, "replacement", 1, error) || !field_flag(&splits, config, "split", error) ||
        !field_flag(&add_prefix_space, config, "add_prefix_space", error) ||
        (json_get(config, "prepend_scheme") &&
         !read_choice(&scheme, config, "prepend_scheme", schemes, COUNT_OF(schemes), error))) {
        return false;
    }
    if (utf8_start(marker, marker.size - 1) != 0) {
        return FAIL(error, ERROR_FILE, "replacement must be one character");
    }
    if (!add_prefix_space && scheme != NEVER) {
        return FAIL(error, ERROR_FILE, "add_prefix_space is false, so prepend_scheme must be \"never\"");
    }
    steps->needs_origins |= scheme == FIRST;
    const struct step replace = {.kind = STEP_REPLACE, .pattern.literal = STR(" "), .text = marker};
    const struct step prefix = {
        .kind = STEP_PREPEND, .text = marker, .unless_present = true, .only_at_start = scheme == FIRST};
    const struct step split = {.kind = STEP_SPLIT, .pattern.literal = marker, .behavior = SPLIT_WITH_NEXT};
    return add_step(steps, replace, error) && (scheme == NEVER || add_step(steps, prefix, error)) &&
           (!splits || add_step(steps, split, error));
}

// `parts` ends with a zeroed one. `sequence_name` is the member in which a Sequence lists its parts.
static bool read_part(struct steps *steps, const struct json *config, const struct part *parts,
                      const char *sequence_name, struct error *error) {
    struct str type;
    if (!field_string(&type, config, "type", error)) {
        return false;
    }
    if (str_is(type, "Sequence")) {
        const struct json *list = field_of_type(config, sequence_name, JSON_ARRAY, error);
        bool ok = list != NULL;
        for (size_t i = 0; ok && i < list->count; i++) {
            ok = read_part(steps, &list->items[i], parts, sequence_name, error);
        }
        return ok;
    }
    for (size_t i = 0; parts[i].type; i++) {
        if (str_is(type, parts[i].type)) {
            const bool ok = parts[i].read(steps, config, error);
            if (!ok) {
                error_prefix(error, "%s", parts[i].type);
            }
            return ok;
        }
    }
    return FAIL(error, ERROR_FILE, "type \"%.*s\" is not supported", STR_SHOWN(type));
}

bool steps_read_normalizer(struct steps *out, const struct json *config, struct error *error) {
    static const struct part parts[] = {
        {"NFC", read_nfc},
        {"NFD", read_nfd},
        {"Lowercase", read_lowercase},
        {"BertNormalizer", read_bert_normalizer},
        {"Precompiled", read_precompiled},
        {"Strip", read_strip},
        {"Replace", read_replace},
        {"Prepend", read_prepend},
        {0},
    };
    return !config || read_part(out, config, parts, "normalizers", error);
}

bool steps_read_pre_tokenizer(struct steps *out, const struct json *config, struct error *error) {
    static const struct part parts[] = {
        {"ByteLevel", read_byte_level},
        {"Metaspace", read_metaspace},
        {"Split", read_split},
        {"Digits", read_digits},
        {"WhitespaceSplit", read_whitespace_split},
        {"BertPreTokenizer", read_bert_pre_tokenizer},
        {0},
    };
    return !config || read_part(out, config, parts, "pretokenizers", error);
}

void steps_free(struct steps *steps) {
    for (size_t i = 0; i < steps->count; i++) {
        pattern_free(&steps->items[i].pattern);
    }
    arena_free(&steps->texts);
}

struct run {
    const struct steps *steps;
    piece_sink *sink;
    void *context;
    struct step_memory *memory;
    struct error *error;
};

static bool run_from(const struct run *run, size_t index, struct piece piece);

static bool replace(const struct run *run, const struct step *step, struct rewriter *rewriter) {
    if (step->pattern.literal.size == 1 && step->text.size <= SHORT_TEXT_MAX_SIZE) {
        rewriter_replace_ascii(rewriter, step->pattern.literal.data[0], step->text);
        return true;
    }
    const struct str text = rewriter->source.text;
    struct match match = {0, 0};
    while (pattern_find(&match, &step->pattern, text, match.end, &run->memory->matcher, run->error)) {
        if (match.start == text.size) {
            return true;
        }
        rewriter_drop(rewriter, match.start, match.end);
        rewriter_put(rewriter, step->text, match.end - 1);
    }
    return false;
}

static void prepend(const struct step *step, struct rewriter *rewriter) {
    const struct piece piece = rewriter->source;
    const bool present =
        piece.text.size >= step->text.size && memcmp(piece.text.data, step->text.data, step->text.size) == 0;
    if (!(step->unless_present && present) && !(step->only_at_start && piece_origin(piece, 0, 1).start > 0)) {
        rewriter_put(rewriter, step->text, 0);
    }
}

static bool is_space_at(struct str text, size_t at) {
    uint32_t code_point;
    character_read(&code_point, text, utf8_start(text, at));
    return unicode_is_space(code_point);
}

static struct piece strip(const struct step *step, struct piece piece) {
    size_t start = 0;
    size_t end = piece.text.size;
    while (step->strips_left && start < end && is_space_at(piece.text, start)) {
        start++;
    }
    while (step->strips_right && start < end && is_space_at(piece.text, end - 1)) {
        end--;
    }
    return piece_slice(piece, start, end);
}

static bool rewrite(struct piece *piece, const struct run *run, size_t index) {
    const struct step *step = &run->steps->items[index];
    struct rewriter *rewriter = &run->memory->rewriters[index];
    rewriter->tracks_origins = run->memory->tracks_origins;
    rewriter_begin(rewriter, step->kind == STEP_STRIP ? strip(step, *piece) : *piece);
    bool ok = true;
    if (step->kind == STEP_NFC) {
        ok = nfc_rewrite(rewriter) || FAIL_MEMORY(run->error);
    } else if (step->kind == STEP_NFD) {
        ok = nfd_rewrite(rewriter) || FAIL_MEMORY(run->error);
    } else if (step->kind == STEP_MAP) {
        rewriter_map(rewriter, step->rule);
    } else if (step->kind == STEP_CHARSMAP) {
        charsmap_rewrite(rewriter, &step->charsmap);
    } else if (step->kind == STEP_REPLACE) {
        ok = replace(run, step, rewriter);
    } else if (step->kind == STEP_PREPEND && !(step->only_at_start && run->memory->continues)) {
        prepend(step, rewriter);
    }
    return ok && rewriter_finish(piece, rewriter, run->error);
}

static bool joins(enum split_behavior behavior, bool previous_is_match, bool is_match) {
    return (behavior == SPLIT_WITH_PREVIOUS && is_match && !previous_is_match) ||
           (behavior == SPLIT_WITH_NEXT && previous_is_match && !is_match) ||
           (behavior == SPLIT_CONTIGUOUS && previous_is_match == is_match);
}

// Walks the matches and the gaps between them, and cuts wherever two neighbours do not join.
static bool split(const struct run *run, size_t index, struct piece piece) {
    const struct step *step = &run->steps->items[index];
    struct match match = {0, 0};
    size_t start = 0;
    bool previous_is_match = false;
    for (size_t at = 0; at < piece.text.size;) {
        if (at == match.end &&
            !pattern_find(&match, &step->pattern, piece.text, at, &run->memory->matcher, run->error)) {
            return false;
        }
        const bool is_match = (at == match.start) != step->invert;
        if (!joins(step->behavior, previous_is_match, is_match)) {
            if (!run_from(run, index + 1, piece_slice(piece, start, at))) {
                return false;
            }
            start = at;
        }
        at = at == match.start ? match.end : match.start;
        start = is_match && step->behavior == SPLIT_REMOVED ? at : start;
        previous_is_match = is_match;
    }
    return run_from(run, index + 1, piece_slice(piece, start, piece.text.size));
}

// The fast path for the commonest split, when it is the last step.
static bool scan_words(const struct run *run, word_scanner *scanner, struct piece piece) {
    for (size_t at = 0; at < piece.text.size;) {
        const size_t end = scanner(piece.text, at);
        if (!run->sink(run->context, piece_slice(piece, at, end))) {
            return false;
        }
        at = end;
    }
    return true;
}

static bool run_from(const struct run *run, size_t index, struct piece piece) {
    for (; piece.text.size && index < run->steps->count; index++) {
        const struct step *step = &run->steps->items[index];
        if (step->kind == STEP_SPLIT) {
            const bool plain =
                step->pattern.scanner && step->behavior == SPLIT_ISOLATED && index + 1 == run->steps->count;
            return plain ? scan_words(run, step->pattern.scanner, piece) : split(run, index, piece);
        }
        if (!rewrite(&piece, run, index)) {
            return false;
        }
    }
    return piece.text.size == 0 || run->sink(run->context, piece);
}

bool steps_run(const struct steps *steps, struct piece piece, piece_sink *sink, void *context,
               struct step_memory *memory, struct error *error) {
    return run_from(&(struct run){steps, sink, context, memory, error}, 0, piece);
}

void step_memory_free(struct step_memory *memory, const struct steps *steps) {
    matcher_free(&memory->matcher);
    for (size_t i = 0; i < steps->count; i++) {
        rewriter_free(&memory->rewriters[i]);
    }
}

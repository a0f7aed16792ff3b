#include "tokenizer/pattern.h"

#include "base/numbers.h"
#include "tokenizer/regex_syntax.h"

// A search may take steps in proportion to the text, so that a long run passes and runaway backtracking does not.
enum { REGEX_MAX_SIZE = 4096, BASE_STEPS = 1 << 20, STEPS_PER_BYTE = 15, BACKTRACKING_KIB = 256 << 10 };

static bool fail_with_code(struct error *error, enum error_kind kind, const char *what, int code) {
    PCRE2_UCHAR cause[128];
    pcre2_get_error_message(code, cause, sizeof cause);
    return FAIL(error, kind, "%s: %s", what, (const char *)cause);
}

static bool compile_translated(struct pattern *out, struct str regex, struct error *error) {
    int code;
    PCRE2_SIZE offset;
    out->regex = pcre2_compile((PCRE2_SPTR)regex.data, regex.size, PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &code,
                               &offset, NULL);
    if (!out->regex) {
        return fail_with_code(error, ERROR_FILE, "the Regex does not compile", code);
    }
    uint32_t may_be_empty = 1;
    pcre2_pattern_info(out->regex, PCRE2_INFO_MATCHEMPTY, &may_be_empty);
    pcre2_jit_compile(out->regex, PCRE2_JIT_COMPLETE); // where it fails, the interpreter runs
    return !may_be_empty || FAIL(error, ERROR_FILE, "a Regex that can match empty text is not supported");
}

bool pattern_compile(struct pattern *out, struct str regex, struct error *error) {
    *out = (struct pattern){.scanner = word_scanner_for(regex)};
    if (out->scanner) {
        return true;
    }
    if (regex.size > REGEX_MAX_SIZE) {
        return FAIL(error, ERROR_FILE, "a Regex of %zu bytes is over the limit of %d", regex.size, REGEX_MAX_SIZE);
    }
    struct bytes translated = {0};
    bytes_append(&translated, STR("(*LF)"));
    const bool ok =
        regex_translate(&translated, regex, error) && compile_translated(out, bytes_str(&translated), error);
    bytes_free(&translated);
    return ok;
}

void pattern_free(struct pattern *pattern) {
    pcre2_code_free(pattern->regex);
    pattern->regex = NULL;
}

void matcher_free(struct matcher *matcher) {
    pcre2_match_data_free(matcher->match);
    pcre2_match_context_free(matcher->limits);
    *matcher = (struct matcher){0};
}

static bool find_regex(struct match *out, const pcre2_code *regex, struct str text, size_t at, struct matcher *matcher,
                       struct error *error) {
    if (!matcher->match) {
        matcher->match = pcre2_match_data_create(1, NULL);
        matcher->limits = pcre2_match_context_create(NULL);
    }
    if (!matcher->match || !matcher->limits) {
        return FAIL_MEMORY(error);
    }
    pcre2_set_heap_limit(matcher->limits, BACKTRACKING_KIB);
    pcre2_set_match_limit(matcher->limits, (uint32_t)min_size(BASE_STEPS + STEPS_PER_BYTE * text.size, UINT32_MAX));
    const PCRE2_SPTR subject = (PCRE2_SPTR)text.data;
    int code = pcre2_match(regex, subject, text.size, at, PCRE2_NO_UTF_CHECK, matcher->match, matcher->limits);
    if (code == PCRE2_ERROR_JIT_STACKLIMIT) { // a long repeat of a group; the interpreter backtracks on the heap
        code = pcre2_match(regex, subject, text.size, at, PCRE2_NO_UTF_CHECK | PCRE2_NO_JIT, matcher->match,
                           matcher->limits);
    }
    if (code >= 0) {
        const PCRE2_SIZE *offsets = pcre2_get_ovector_pointer(matcher->match);
        *out = (struct match){offsets[0], offsets[1]};
    }
    return code >= PCRE2_ERROR_NOMATCH ||
           fail_with_code(error, ERROR_INVALID, "the tokenizer's Regex gave up on this text", code);
}

static const char *find_literal(struct str literal, const char *at, const char *end) {
    if (literal.size > 4) {
        return memmem(at, (size_t)(end - at), literal.data, literal.size);
    }
    // For one character, memmem's tables cost more than the search.
    for (; (at = memchr(at, literal.data[0], (size_t)(end - at))) && (size_t)(end - at) >= literal.size; at++) {
        if (memcmp(at, literal.data, literal.size) == 0) {
            return at;
        }
    }
    return NULL;
}

bool pattern_find(struct match *out, const struct pattern *pattern, struct str text, size_t at, struct matcher *matcher,
                  struct error *error) {
    *out = (struct match){text.size, text.size};
    if (at == text.size) {
        return true;
    }
    if (pattern->regex) {
        return find_regex(out, pattern->regex, text, at, matcher, error);
    }
    if (pattern->scanner) {
        *out = (struct match){at, pattern->scanner(text, at)};
        return true;
    }
    const char *found = find_literal(pattern->literal, text.data + at, text.data + text.size);
    if (found) {
        out->start = (size_t)(found - text.data);
        out->end = out->start + pattern->literal.size;
    }
    return true;
}

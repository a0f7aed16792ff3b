// What a Split or a Replace looks for: a string, one character of a class, a known word pattern or any other regex.
// No match is empty.
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/error.h"
#include "tokenizer/word_scan.h"

// One of the four is set.
struct pattern {
    struct str literal;
    bool (*is_in_class)(uint32_t code_point);
    word_scanner *scanner;
    pcre2_code *regex;
};

bool pattern_compile(struct pattern *out, struct str regex, struct error *error);
void pattern_free(struct pattern *pattern);

// One thread's memory for regexes. It starts zeroed, and is allocated on first use.
struct matcher {
    pcre2_match_data *match;
    pcre2_match_context *limits;
};

void matcher_free(struct matcher *matcher);

// Bytes [start, end).
struct match {
    size_t start;
    size_t end;
};

// Finds the first match from `at` on. If there is none, `out` starts and ends at the end of the text.
bool pattern_find(struct match *out, const struct pattern *pattern, struct str text, size_t at, struct matcher *matcher,
                  struct error *error);

// The split patterns of GPT-2, Qwen and Llama 3, written out as scanners: linear, and several times as fast as a regex.
#pragma once

#include "base/str.h"

// These patterns match at every position. Returns the end of the match that starts at `at` < text.size.
typedef size_t word_scanner(struct str text, size_t at);

#define GPT2_PATTERN "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define QWEN_PATTERN(word, number, not_symbol)                                                                         \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?" word "+|" number "| ?[^\\s" not_symbol                       \
    "\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define QWEN2_PATTERN QWEN_PATTERN("\\p{L}", "\\p{N}", "\\p{L}")
#define LLAMA3_PATTERN QWEN_PATTERN("\\p{L}", "\\p{N}{1,3}", "\\p{L}")
#define QWEN35_PATTERN QWEN_PATTERN("[\\p{L}\\p{M}]", "\\p{N}", "\\p{L}\\p{M}")

// Returns NULL unless `pattern` is spelled exactly like a known one.
word_scanner *word_scanner_for(struct str pattern);

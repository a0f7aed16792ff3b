// Character properties as `tokenizers` sees them: classes from Unicode 16 and normalization from Unicode 9, whichever
// version the system's libraries hold.
#pragma once

#include <stdint.h>

#include "base/numbers.h"
#include "base/str.h"

enum character_class { CLASS_OTHER, CLASS_LETTER, CLASS_MARK, CLASS_NUMBER, CLASS_SPACE, CLASS_NEWLINE };

struct character_range {
    uint32_t first;
    uint32_t last;
};

// The ranges are in ascending order.
struct character_set {
    const struct character_range *ranges;
    size_t count;
};

#define CHARACTER_SET(ranges) ((struct character_set){(ranges), COUNT_OF(ranges)})

bool character_set_holds(struct character_set set, uint32_t code_point);

// CLASS_NEWLINE is \r and \n, and CLASS_SPACE the rest of \s.
enum character_class unicode_class(uint32_t code_point);

bool unicode_is_space(uint32_t code_point);

// Matches \w, as the `single_word` flag of an added token means it.
bool unicode_is_word(uint32_t code_point);

// Returns whether a character is newer than Unicode 9, so that normalization must leave it alone. The answer holds only
// for characters that utf8proc would reorder, compose or decompose.
bool unicode_is_too_new_to_normalize(uint32_t code_point);

// A character_rule. It looks at no neighbour, so a final sigma is lowered like any other.
size_t unicode_lower(uint32_t *out, uint32_t code_point);

// Returns the end of the extended grapheme cluster that starts at `start`.
size_t unicode_grapheme_end(struct str text, size_t start);

struct character_set unicode_spaces(void);

// Returns the letters, marks or numbers that came after Unicode 14.
struct character_set unicode_recent(enum character_class class);

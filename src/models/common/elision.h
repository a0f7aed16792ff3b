// Elision takes the middle out of a huge text that truncation will cut anyway, so that the middle is never tokenized.
// The tokens near the text's ends stay what they would have been.
#pragma once

#include "models/common/prompt.h"

// The text's stretches lie between its ends, the prompt's control texts and the two borders below. Each stretch of over
// 1 MiB is shortened on its own, by a rule that looks only at its own bytes.
struct elision {
    size_t first_tokens; // to keep at the start of each stretch
    size_t last_tokens;  // and at its end
    size_t front;        // a border, in bytes from the text's start
    size_t back;         // a border, in bytes from the text's end
};

bool elision_shorten(struct prompt *prompt, struct elision elision);

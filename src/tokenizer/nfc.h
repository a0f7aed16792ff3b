// Unicode normalization form C, in linear time, with the origins that `tokenizers` gives to what it changes.
#pragma once

#include "tokenizer/piece.h"

// Rewrites the rewriter's source. False when out of memory.
bool nfc_rewrite(struct rewriter *rewriter);

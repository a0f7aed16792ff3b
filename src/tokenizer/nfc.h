// Unicode normalization form C, in linear time, with the origins that `tokenizers` gives to what it changes.
#pragma once

#include "tokenizer/piece.h"

// Normalizes the rewriter's source. Returns false when out of memory.
bool nfc_rewrite(struct rewriter *rewriter);

// Unicode normalization forms C and D, in linear time, with the origins that `tokenizers` gives to what it changes.
#pragma once

#include "tokenizer/piece.h"

// These normalize the rewriter's source. They return false when out of memory.
bool nfc_rewrite(struct rewriter *rewriter);
bool nfd_rewrite(struct rewriter *rewriter);

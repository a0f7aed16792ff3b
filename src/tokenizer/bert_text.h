// What BERT's normalizer makes of each character, and where its pre-tokenizer cuts.
#pragma once

#include "tokenizer/piece.h"

// Each of these is a character_rule.
size_t bert_clean(uint32_t *out, uint32_t code_point);         // drops controls, and turns white space into a space
size_t bert_pad_ideograph(uint32_t *out, uint32_t code_point); // puts a space on each side of a Chinese character
size_t bert_drop_accent(uint32_t *out, uint32_t code_point);   // drops a nonspacing mark

bool bert_is_punctuation(uint32_t code_point);

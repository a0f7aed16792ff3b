// The BPE model: a vocabulary and its merges, which turn one word into tokens.
#pragma once

#include "tokenizer/merge.h"
#include "tokenizer/token_list.h"
#include "tokenizer/vocabulary.h"

struct bpe {
    const struct vocabulary *vocabulary;
    struct text_table whole_words; // words known to come out as one token, as the text spells them
    struct merges merges;
    bool byte_level;
    bool fuses_unknown;
    int32_t byte_ids[256]; // of a byte's letter in the byte-level alphabet, or -1
};

// Free the model after a failure too.
bool bpe_read(struct bpe *out, struct vocabulary *vocabulary, const struct json *config, bool byte_level,
              struct error *error);
void bpe_free(struct bpe *bpe);

// The byte-level alphabet: printable Latin-1 stands for itself, and the other 68 bytes take U+0100 onward.
static inline uint32_t byte_level_letter(uint8_t byte) {
    return byte <= 0x20                   ? 0x100U + byte
           : byte >= 0x7F && byte <= 0xA0 ? 0x121U + (byte - 0x7FU)
           : byte == 0xAD                 ? 0x143U
                                          : byte;
}

// One thread's memory for words that are too long for the stack. It starts zeroed.
struct bpe_memory {
    struct bytes symbols;
    struct rewriter spelling;
};

void bpe_memory_free(struct bpe_memory *memory);

// Returns false when token_list_add stops the encoding.
bool bpe_encode(struct token_list *list, const struct bpe *bpe, struct piece word, struct bpe_memory *memory);

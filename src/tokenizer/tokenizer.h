// A BPE, WordPiece or Unigram tokenizer driven by tokenizer.json. Once open it is read-only, and any number of threads
// may encode.
//
// A control token is one that gives a prompt its structure: an added token that tokenizer.json flags as special, or one
// that the model's layout marks. Text yields a control token only inside the ranges that the caller trusts. Anywhere
// else its spelling is cut out and encoded as plain text, as by Transformers' `sanitize_control_tokens`.
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "tokenizer/tokens.h"

struct json;
struct tokenizer;

// Returns the options for a text of which no byte comes from a request.
static inline struct encode_options encode_all_trusted(void) {
    static const struct token_range all = {0, UINT32_MAX};
    return (struct encode_options){.trusted = &all, .trusted_count = 1};
}

// Some of Transformers' classes keep only the file's vocabulary, and bring their own normalizer and pre-tokenizer.
enum tokenizer_split {
    TOKENIZER_SPLIT_AS_FILE,
    TOKENIZER_SPLIT_QWEN35, // Qwen3_5Tokenizer's, which keeps combining marks in their words
    TOKENIZER_SPLIT_QWEN2,  // Qwen2Tokenizer's
    TOKENIZER_SPLIT_GPT2,
    TOKENIZER_SPLIT_GEMMA,
    TOKENIZER_SPLIT_LLAMA, // LlamaTokenizer's, unless the file is byte-level
};

struct tokenizer_options {
    enum tokenizer_split split;
    const struct json
        *class_settings; // tokenizer_config.json, for that class's add_prefix_space and legacy; may be NULL
    const struct json *added_tokens_decoder; // tokenizer_config.json's, to join the file's added tokens; may be NULL
    const struct json *left_out;             // an object whose members' names stop being added tokens; may be NULL
    bool tags_are_control; // added tokens of the form <...>, such as <think>, whether or not they are flagged special
};

// Opening fails, and names the setting, if the file has one that we cannot follow exactly.
struct tokenizer *tokenizer_open(const char *path, struct error *error);
struct tokenizer *tokenizer_open_with(const char *path, struct tokenizer_options options, struct error *error);
void tokenizer_close(struct tokenizer *tokenizer);

// Opens BERT's vocab.txt, for a checkpoint without a tokenizer.json. `config` is tokenizer_config.json's tree, or NULL.
struct tokenizer *tokenizer_open_word_list(const char *path, const struct json *config, struct error *error);

// Makes a token a control token. Call it before any other thread encodes. An id that the tokenizer lacks is ignored.
void tokenizer_mark_control(struct tokenizer *tokenizer, int32_t id);

// Does that for each added token that the text spells, except for white space.
bool tokenizer_mark_spelled(struct tokenizer *tokenizer, struct str text, struct error *error);

// `text` is valid UTF-8. No token is added before or after it.
bool tokenizer_encode(struct tokens *out, const struct tokenizer *tokenizer, struct str text,
                      struct encode_options options, struct arena *arena, struct error *error);

// Returns the special tokens that the file's post-processor puts around one text, or around a pair. A post-processor
// that we cannot follow fails here and not at opening, since most models have a prompt of their own.
const struct token_frame *tokenizer_frame(const struct tokenizer *tokenizer, bool is_pair, struct error *error);

// Returns the id of an added token or a vocabulary entry, or -1.
int32_t tokenizer_id_of(const struct tokenizer *tokenizer, struct str token);

// Returns one more than the largest id.
size_t tokenizer_id_limit(const struct tokenizer *tokenizer);

// What decoder families share: opening the config and the tokenizer, and encoding the parts of a request's prompts
// within the window's limits.
#pragma once

#include "models/common/prompt.h"
#include "models/common/vision.h"
#include "models/common/window.h"

struct decoder_style {
    size_t max_len;           // unless the user sets another
    bool has_own_tokenizer;   // use the adapter's tokenizer, not its base's
    bool has_plain_tokenizer; // tokenizer.json is taken as it is, and not as Transformers' class would amend it
    bool ignores_qwen_class;  // as in today's AutoTokenizer, a Qwen3.5 has its own split whatever class is named
    bool takes_any_split;     // the prompts' parts do not rely on where Qwen's pre-tokenizer splits
};

struct decoder {
    struct vocabulary vocabulary;
    struct window window;
    struct str model_type;
    struct settings_scope tokenizer_config; // empty with has_plain_tokenizer
};

// Reads the config and the tokenizer, from layout->base if there is one. The network is the decoder that the config's
// model_type names, and has its own output matrix for a head. Errors go to settings->error.
bool decoder_open(struct decoder *decoder, struct layout *layout, struct source *source,
                  const struct decoder_style *style, struct layout_options options, struct settings *settings);

// Checks that the tokenizer has the tokens of Qwen's chat template.
bool decoder_check_chat_tokens(const struct layout *layout, struct error *error);

// Encodes the parts of a request's prompts. The first error is kept, so a family need not check each call.
struct writer {
    struct prompt prompt;
    struct window window;
    bool failed;
};

// The caller frees prompt.text.
struct writer writer_start(const struct decision *decision, const struct decoder *decoder, struct error *error);

// Encodes the text and empties it. Returns no tokens after an error.
struct tokens writer_encode(struct writer *writer);

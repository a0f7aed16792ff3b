// What decoder families share: opening the config, the tokenizer and the labels, and writing prompts of the form
//     opening, images, heading, state, suffix
// The heading and the suffix depend on the question. A family gives its texts in a `decoder_style`, and takes its
// `prepare` and `finish` from label_readout.h or candidate_readout.h.
//
// The parts are encoded separately, so that the state is encoded once. If a model's authors encode the prompt whole,
// its parts must meet where Qwen's pre-tokenizer always splits: between an ASCII letter and another kind of ASCII
// character, between a line feed and a letter, or between punctuation and a space.
#pragma once

#include "models/common/prompt.h"
#include "models/common/vision.h"
#include "models/common/window.h"

enum {
    DECODER_MAX_LABELS = 256,
    DECODER_MIN_LABELS = 16, // so that the winners of any choice's groups fit one prompt
    DECODER_MAX_OUTPUTS = DECODER_MAX_LABELS + 16,
};

// In Qwen's chat template, these end the user's turn and start the answer.
#define QWEN_THINKS "<|im_end|>\n<|im_start|>assistant\n<think>\n"
#define QWEN_ANSWERS QWEN_THINKS "\n</think>\n\n"

struct question_prompt; // of label_readout.h

// Writes and encodes the parts of a request's prompts. The first error is kept, so a family need not check each call.
struct writer {
    struct prompt prompt;
    const struct decoder *decoder;
    const struct request *request;
    struct window window;
    bool is_chained;      // each question follows the one before it, in a single prompt
    bool has_image_spots; // the state's text has an IMAGE_SPOT wherever an image stands
    bool failed;
};

// Holds an image's place in a state's text. This byte is not UTF-8, so no request can spell it.
#define IMAGE_SPOT "\xFF"

// How a prompt shows a request's images.
struct image_placement {
    const struct request *text; // the request with its images replaced by text; NULL when out of memory
    struct image_order order;
    // Images stand inside the state, each at its IMAGE_SPOT. Those given before the state go at its start.
    bool is_in_state;
};

struct decoder_style {
    const char *opening; // the same in every prompt
    // These two are encoded together with the state. Only `after_state` may spell control tokens.
    const char *before_state;
    const char *after_state;

    size_t max_len;           // unless the user sets another
    size_t question_room;     // tokens that truncation reserves for the question, however short it is
    bool has_own_tokenizer;   // use the adapter's tokenizer, not its base's
    bool has_plain_tokenizer; // tokenizer.json is taken as it is, and not as Transformers' class would amend it
    bool keeps_file_split;    // only tokenizer.json's split pattern is taken as it is
    bool takes_any_split;     // the prompts' parts do not rely on where Qwen's pre-tokenizer splits
    bool counts_shared_once;  // in usage.input_tokens; otherwise, and with images, each prompt counts whole

    void (*write_heading)(struct writer *writer, const struct question *question); // may be NULL
    void (*write_state)(struct writer *writer, const struct json *state);          // NULL for prompt_add_value
    void (*write_question)(struct question_prompt *prompt, struct writer *writer, const struct question *question);
    // Optional. By default each image comes once, before the state, and its key becomes "[image N]".
    bool (*place_images)(struct image_placement *placement, const struct decision *decision, struct error *error);
};

// What a decoder's layout->details points to.
struct decoder {
    const struct decoder_style *style;
    const void *own; // the family's own
    struct vocabulary vocabulary;
    struct window window;
    struct tokens opening;
    struct tokens after_state;

    // The rows of the output matrix that are loaded, what is added to each one's logit, and a pick of each.
    int32_t outputs[DECODER_MAX_OUTPUTS];
    double biases[DECODER_MAX_OUTPUTS];
    struct pick picks[DECODER_MAX_OUTPUTS];
    size_t output_count;

    // The labels are usually "A" to "Z", then pairs of capitals. They are the outputs from first_label on.
    char labels[DECODER_MAX_LABELS][3];
    size_t first_label;
    size_t label_count;
};

// ---- For a family's `open`. Errors go to settings->error.

// Reads the config and the tokenizer, from layout->base if there is one. The network is the decoder that the config's
// model_type names, unless layout->net.backbone is preset, and has its own output matrix for a head.
struct decoder *decoder_open(struct layout *layout, struct source *source, const struct decoder_style *style,
                             struct layout_options options, struct settings *settings);

// Adds a row of the output matrix to those that are loaded.
void decoder_add_output(struct decoder *decoder, struct layout *layout, int32_t token, double bias);

// Adds the first `count` labels that are one token each.
bool decoder_add_labels(struct decoder *decoder, struct layout *layout, size_t count, struct settings *settings);

// Adds one label for each of the characters.
bool decoder_add_characters(struct decoder *decoder, struct layout *layout, const char *characters,
                            struct settings *settings);

// Checks that the tokenizer has the tokens of Qwen's chat template.
bool decoder_check_chat_tokens(const struct layout *layout, struct error *error);

// ---- For writing prompts

// Starts a writer for the decision's request. The caller frees prompt.text.
struct writer writer_start(const struct decision *decision, const struct decoder *decoder, struct error *error);

static inline void writer_add(struct writer *writer, const char *text) {
    bytes_append(&writer->prompt.text, str_of(text));
}

// Adds text that may spell control tokens.
static inline void writer_add_control(struct writer *writer, const char *text) {
    prompt_add_control(&writer->prompt, str_of(text));
}

// Encodes the text and empties it. Returns no tokens after an error.
struct tokens writer_encode(struct writer *writer);

// Returns no tokens if the style has no write_heading.
struct tokens writer_encode_heading(struct writer *writer, const struct question *question);

// Encodes the state between the style's before_state and after_state, as far as the window needs.
bool writer_encode_state(struct tokens *out, struct turns *turns, struct writer *writer);

// Adds an option as most models word it: its name, "no" or "yes", or a level's number; then ": " and its description.
void writer_add_option(struct writer *writer, const struct question *question, size_t index);

// Adds "\nname: description" for each option that has a description. A noul's "true" comes first.
void writer_add_described(struct writer *writer, const struct question *question);

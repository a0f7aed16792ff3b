// What the decoders share. Each asks a question with the prompt
//     opening, images, heading, state, question
// and reads the logits of label tokens at its last token. A model gives the texts; the rest is done here: the state is
// encoded and held once, prompts are held to the window, wide choices play rounds, and logits become probabilities.
//
// The parts are encoded apart. Where a model's authors encode the prompt whole, its parts must therefore meet where
// Qwen's pre-tokenizer always cuts: between an ASCII letter and an ASCII character that is none, between a line feed
// and a letter, or between punctuation and a space.
#pragma once

#include "models/common/prompt.h"
#include "models/common/truncation.h"
#include "models/common/vision.h"

enum {
    DECODER_MAX_LABELS = 256,
    DECODER_MIN_LABELS = 16, // so that the winners of any choice's groups fit one prompt
    DECODER_MAX_OUTPUTS = DECODER_MAX_LABELS + 16,
};

// In Qwen's chat template, these end the user's turn and start the answer.
#define QWEN_THINKS "<|im_end|>\n<|im_start|>assistant\n<think>\n"
#define QWEN_ANSWERS QWEN_THINKS "\n</think>\n\n"

// A question whose options are put together from ids: `before`, then for each option a lead, its label and its text,
// then `after`. If it has more options than the model has labels, it plays rounds.
struct listing {
    struct tokens before;
    struct tokens first_lead;
    struct tokens lead; // of the other options
    struct tokens after;
    struct tokens *options; // NULL where the question is given as `endings`
};

// One question as a model puts it: what follows the state, and how the logits are read.
struct question_prompt {
    // One ending is read at a label for each option. With `is_one_by_one` each option has its own, read at two labels
    // that say no and yes.
    struct tokens endings[QUESTION_MAX_LEVELS];
    bool is_one_by_one;
    bool says_yes_first; // a noul's first label is its "true"
    struct listing listing;
    size_t first_output; // preset to the labels' own
    double temperature;  // preset to 1
};

// Write to prompt.text and encode it, over and over. The first fault stays, so a model need not check.
struct writer {
    struct prompt prompt;
    const struct decoder *decoder;
    const struct request *request;
    struct window window;
    bool is_chained;      // each question follows the one before it, in a single prompt
    bool has_image_spots; // the state's text has an IMAGE_SPOT wherever an image stands
    bool failed;
};

// Holds an image's place in the text of a state. It is not UTF-8, so no request can spell it.
#define IMAGE_SPOT "\xFF"

// How a prompt shows a request's images.
struct arrangement {
    const struct request *text; // the request with words, or nothing, in its images' places; NULL if memory ran out
    struct image_order order;
    // The state has an IMAGE_SPOT for each image in it, and those before it are written at its start.
    bool is_in_state;
};

struct decoder_style {
    const char *opening; // the same in every prompt
    // Encoded with the state, whose ends may join them. Of the two, only `after_state` may spell control tokens.
    const char *before_state;
    const char *after_state;

    size_t max_len;           // unless the user sets another
    size_t question_room;     // what truncation leaves of max_len for the question, however short that is
    bool has_own_tokenizer;   // an adapter's, in place of its base's
    bool has_plain_tokenizer; // tokenizer.json is taken as it is, and not as Transformers' class would amend it
    bool keeps_file_split;    // only tokenizer.json's split pattern is taken as it is
    bool counts_shared_once;  // in usage.input_tokens; otherwise, and with images, each prompt counts whole

    void (*write_heading)(struct writer *writer, const struct question *question); // may be NULL
    void (*write_state)(struct writer *writer, const struct json *state);          // NULL for prompt_add_value
    void (*put_question)(struct question_prompt *question_prompt, struct writer *writer,
                         const struct question *question);
    // Optional, for a request with images. They are preset to come first, each once, with "[image N]" for a key.
    bool (*arrange_images)(struct arrangement *arrangement, const struct decision *decision, struct error *error);
};

// A decoder's layout->details.
struct decoder {
    const struct decoder_style *style;
    const void *own; // the model's
    struct vocabulary vocabulary;
    struct window window;
    struct tokens opening;
    struct tokens after_state;

    // The rows of the output matrix that are loaded, what is added to each one's logit, and a pick of each.
    int32_t outputs[DECODER_MAX_OUTPUTS];
    double biases[DECODER_MAX_OUTPUTS];
    struct pick picks[DECODER_MAX_OUTPUTS];
    size_t output_count;

    // Usually "A" to "Z", then pairs of capitals. They are the outputs from first_label on.
    char labels[DECODER_MAX_LABELS][3];
    size_t first_label;
    size_t label_count;
};

// open.c. Faults go to settings->error.

// Reads the config and the tokenizer, from layout->base if there is one. The network is Qwen3.5 with its own output
// matrix for a head, unless layout->net.backbone is preset to LFM2.
struct decoder *decoder_open(struct layout *layout, struct source *source, const struct decoder_style *style,
                             struct layout_options options, struct settings *settings);

// Adds a row of the output matrix to those that are loaded.
void decoder_add_output(struct decoder *decoder, struct layout *layout, int32_t token, double bias);

// Adds the first `count` labels that are one token each.
bool decoder_add_labels(struct decoder *decoder, struct layout *layout, size_t count, struct settings *settings);

// In their place, labels of one character each.
bool decoder_add_characters(struct decoder *decoder, struct layout *layout, const char *characters,
                            struct settings *settings);

// For a model that is prompted in Qwen's chat template.
bool decoder_check_chat_tokens(const struct layout *layout, struct error *error);

// writer.c

// For the decision's own request, in the model's window. The caller frees prompt.text.
struct writer writer_start(const struct decision *decision, const struct decoder *decoder, struct error *error);

static inline void writer_add(struct writer *writer, const char *text) {
    bytes_append(&writer->prompt.text, str_of(text));
}

// The only way to write a control token: see prompt_add_control.
static inline void writer_add_control(struct writer *writer, const char *text) {
    prompt_add_control(&writer->prompt, str_of(text));
}

// Encodes the text and empties it. After a fault it gives no tokens.
struct tokens writer_encode(struct writer *writer);

// No tokens where the model has no headings.
struct tokens writer_encode_heading(struct writer *writer, const struct question *question);

// Encodes the state between the style's before_state and after_state, as far as the window needs.
bool writer_encode_state(struct tokens *out, struct turns *turns, struct writer *writer);

// Gives the listing room for the question's options. False after a fault.
bool writer_start_listing(struct listing *listing, struct writer *writer, const struct question *question);

// An option as most models word it: its name, or "no" or "yes", or a level's number; then ": " and its description.
void writer_add_option(struct writer *writer, const struct question *question, size_t index);

// A line "\nname: description" for each option that has one. A noul's "true" comes first.
void writer_add_described(struct writer *writer, const struct question *question);

// prepare.c and finish.c: a family's two steps. Chained questions have no heading and one prompt each.

bool decoder_prepare(struct decision *decision, const struct layout *layout, struct error *error);
bool decoder_prepare_chained(struct decision *decision, const struct layout *layout, struct error *error);
bool decoder_finish(struct decision *decision, const struct layout *layout, const float *readouts, struct error *error);

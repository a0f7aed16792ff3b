// The template model: a decoder whose prompts a Jinja template writes, and whose answers are read in one of a few ways.
//
// A template gets Transformers' variables (`state`, and `question` or `questions`) and may write its two sentinels.
// <|split|> ends a text that is encoded on its own, and <|mark|> also asks for the token before it to be read. A prompt
// without a mark is read at its end.
//
// A family's built-in template gets more:
//     questions        what this prompt asks: the question, all questions, or the groups of a tournament
//     question.fields  the question's whole object
//     images           the number of images, whose markers the template prints
//     is_per_option    whether each option needs a branch of its own (READ_YES_OR_NO)
//     <|branch|>       starts one of several endings, each of which continues the text before the first branch
#pragma once

#include "models/common/decoder.h"
#include "template/template.h"

enum { QUESTION_KINDS = QUESTION_NOUL + 1, MAX_LABELS = 256, MAX_OUTPUTS = MAX_LABELS + 16, MAX_CONSTANTS = 48 };

// Marks an image's place in a request's text. This byte is not UTF-8, so no request can spell it.
#define IMAGE_SPOT "\xFF"

enum readout_kind {
    READ_LABELS,     // the logits of the options' labels, such as "A" and "B"
    READ_YES_OR_NO,  // in each option's branch, the logits of two labels that mean no and yes
    READ_SCORE,      // in each option's branch, the head's one output. A noul has only the branch of "true"
    READ_POINTER,    // the scaled product of the key at each option's mark and the query at the branch's last mark
    READ_LIKELIHOOD, // in each option's branch, the log-probability of the tokens after the first split
};

// What usage.input_tokens counts.
enum usage_rule {
    USAGE_WHOLE_PROMPTS,
    USAGE_SHARED_ONCE, // a state and a question's text before its branches count once
    USAGE_COMMON_ONCE, // the tokens that all prompts start with count once, unless there are images
};

struct question_form {
    enum readout_kind readout;
    double temperature;
};

// How a prompt shows a request's images.
struct image_placement {
    const struct request *text; // the request with its images replaced by text; NULL when out of memory
    struct image_order order;
};

struct template_model;

struct template_style {
    struct decoder_style decoder;
    const struct str *source; // the built-in template, or NULL if the model brings its own
    enum readout_kind readout;
    enum usage_rule usage;
    size_t question_room;         // tokens that truncation reserves for the question, however short it is
    bool lists_true_first;        // in a noul's options
    bool plays_tournaments;       // a choice with more options than labels runs in groups, and then in a final
    bool long_scores_are_choices; // a score with more levels than labels takes a choice's labels and temperature
    // The template is first rendered with only `state` and the number of `leading_images`. What it prints then is the
    // `state` of all later renders.
    bool prints_state_first;

    // Optional. Changes a question's preset form, or refuses the question.
    bool (*adjust)(struct question_form *form, const struct template_model *model, const struct request *request,
                   const struct question *question, struct error *error);
    // Optional. By default each image comes once, before the state, and its key becomes "[image N]".
    bool (*place_images)(struct image_placement *placement, const struct decision *decision, struct error *error);
};

// One kind of question's labels, which are the outputs from `first` on.
struct labels {
    size_t first;
    size_t count;
};

// What the layout's `details` point to.
struct template_model {
    const struct template_style *style;
    struct decoder decoder;
    const void *own; // the family's own
    const struct template *prompt;
    const struct template *chat; // NULL, or the chat template whose user message `prompt` writes
    struct template_variable constants[MAX_CONSTANTS];
    size_t constant_count;
    bool is_joint; // one prompt asks all questions
    bool lists_true_first;
    double temperatures[QUESTION_KINDS];
    double soft_cap; // of the labels' logits, or 0
    size_t pointer_width;

    // The rows of the output matrix that are loaded, with each one's label, bias and pick.
    struct labels labels[QUESTION_KINDS];
    int32_t outputs[MAX_OUTPUTS];
    struct value texts[MAX_OUTPUTS];
    double biases[MAX_OUTPUTS];
    struct pick picks[MAX_OUTPUTS];
    size_t output_count;
};

// Returns the kind whose labels and temperature a question takes.
static inline enum question_kind template_label_kind(const struct template_model *model,
                                                     const struct question *question) {
    const bool is_long =
        question->kind == QUESTION_SCORE && question->option_count > model->labels[QUESTION_SCORE].count;
    return is_long && model->style->long_scores_are_choices ? QUESTION_CHOICE : question->kind;
}

// ---- For a family's `open`. Errors go to settings->error.

// Calls decoder_open, and parses the built-in template. Unless labels are read, the caller then declares the head.
struct template_model *template_model_open(struct layout *layout, struct source *source,
                                           const struct template_style *style, struct layout_options options,
                                           struct settings *settings);

// Gives every render a variable, unless an earlier one has its name. The model borrows both.
void template_add_constant(struct template_model *model, struct str name, struct value value);

// Gives every kind of question this temperature.
void template_set_temperature(struct template_model *model, double temperature);

// Appends a label to one kind's, which must have been the last kind to get one. `row` is its row of the output matrix.
void template_add_label(struct template_model *model, struct layout *layout, enum question_kind kind, struct str text,
                        int32_t row);

// Returns the one token that a label is encoded as, or -1.
int32_t template_label_token(const struct layout *layout, struct str text);

// Appends up to `most` labels: those of "A" to "Z", "AA" to "ZZ" and "AAA" to "ZZZ" that are one token each. Fails if
// there are fewer than `least`.
bool template_add_letters(struct template_model *model, struct layout *layout, enum question_kind kind, size_t least,
                          size_t most, struct settings *settings);

// Gives scores and nouls the labels of choices.
void template_share_labels(struct template_model *model);

// The `unused` tensors of a network whose head is not its output matrix.
extern const char *const output_matrix_prefixes[];

enum { POINTER_KEY, POINTER_QUERY };

void template_declare_pointer(struct template_model *model, struct layout *layout, struct head_linear key,
                              struct head_linear query);

// ---- readout.c: a family's `prepare` and `finish`

bool template_prepare(struct decision *decision, const struct layout *layout, struct error *error);
bool template_prepare_joint(struct decision *decision, const struct layout *layout, struct error *error);
bool template_finish(struct decision *decision, const struct layout *layout, const float *readouts,
                     struct error *error);

// After `finish`, returns the sum of the options' probabilities of "yes", or NaN for any readout but READ_YES_OR_NO.
double template_yes_mass(const struct decision *decision, size_t question);

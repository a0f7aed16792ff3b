// Clef: a fully fine-tuned Qwen3.5 under a joint schema head (head.h). One prompt asks all questions. The head reads
// every token of it, so no request can start from a cached prefix.
#include "base/numbers.h"
#include "models/clef/head.h"
#include "models/common/files.h"
#include "models/common/softmax.h"
#include "models/template/encoding.h"

#define CONFIG_FILE "joint_head_config.json"
#define HEAD_FILE "joint_head.safetensors"

extern const struct str clef_template;

static const struct template_style style = {
    .decoder.max_len = 16384, .source = &clef_template, .lists_true_first = true, .prints_state_first = true};

// Returns an option's place in the prompt. A choice's options are sorted by name, and a noul's "true" comes first.
static size_t place_of(const struct question *question, size_t option) {
    const struct str name = question->options[option].name;
    size_t place = 0;
    for (size_t i = 0; question->kind == QUESTION_CHOICE && i < question->option_count; i++) {
        const struct str other = question->options[i].name;
        const int order = memcmp(other.data, name.data, min_size(other.size, name.size));
        place += order < 0 || (order == 0 && other.size < name.size);
    }
    return question->kind == QUESTION_CHOICE ? place : question->kind == QUESTION_NOUL ? 1 - option : option;
}

// Copies the questions, with each choice's options in the prompt's order.
static bool sort_options(struct clef_input *input, const struct request *request, struct arena *arena) {
    struct question *questions = ARENA_NEW(arena, struct question, request->question_count);
    *input = (struct clef_input){.questions = questions, .question_count = request->question_count};
    for (size_t i = 0; questions && i < request->question_count; i++) {
        const struct question *question = &request->questions[i];
        struct question_option *options = ARENA_NEW(arena, struct question_option, question->option_count);
        if (!options) {
            return false;
        }
        for (size_t j = 0; j < question->option_count; j++) {
            options[question->kind == QUESTION_CHOICE ? place_of(question, j) : j] = question->options[j];
        }
        questions[i] = *question;
        questions[i].options = options;
        input->option_count += question->option_count;
    }
    return questions;
}

static struct pick *pick_pieces(struct pick *picks, size_t start, size_t end, size_t first_piece, size_t count) {
    for (size_t token = start; token < end; token++) {
        for (size_t piece = first_piece; piece < first_piece + count; piece++) {
            *picks++ = (struct pick){(uint32_t)token, (uint32_t)piece};
        }
    }
    return picks;
}

// Reads the memory of every token of a segment. `tail` is NULL, or the segment's text, whose marked tokens and last
// token also give their hidden states.
static bool read_tokens(struct segment *segment, const struct part *tail, const struct layout *layout,
                        struct arena *arena) {
    const size_t memory = head_first_piece(&layout->net.head, 1, 0);
    const size_t hidden = tail ? divide_up(layout->net.backbone.width, PIECE_VALUES) : 0;
    uint32_t *reads = ARENA_NEW(arena, uint32_t, segment->length);
    struct pick *picks = ARENA_NEW(arena, struct pick, segment->length * (memory + hidden));
    if (!reads || !picks) {
        return false;
    }
    for (uint32_t i = 0; i < segment->length; i++) {
        reads[i] = i;
    }
    struct pick *end = pick_pieces(picks, 0, segment->length, 0, memory);
    for (size_t i = 0; tail && i < tail->mark_count; i += 2) {
        end = pick_pieces(end, tail->marks[i], tail->marks[i + 1], memory, hidden);
    }
    end = tail ? pick_pieces(end, segment->length - 1, segment->length, memory, hidden) : end;
    segment->reads = reads;
    segment->read_count = segment->length;
    segment->picks = picks;
    segment->pick_count = (uint32_t)(end - picks);
    segment->worth_keeping = false;
    return true;
}

static bool plan_prompt(struct decision *decision, const struct layout *layout, const struct encoded_prompt *prompt,
                        struct state_cut cut, struct error *error) {
    struct tokens lead = prompt->lead.tokens;
    struct tokens state;
    struct image_prefix images = {0};
    if (prompt->lead.images.count > 0 &&
        !image_prefix_take(&images, &lead, decision, layout, prompt->lead.images, error)) {
        return false;
    }
    const size_t count = image_segment_count(&images) + 3;
    struct segment *segments = ARENA_NEW(decision->arena, struct segment, count);
    if (!segments || !truncation_keep(&state, prompt->state->rest, cut, decision->arena)) {
        return FAIL_MEMORY(error);
    }
    struct segment *text = &segments[count - 3];
    text[0] = causal_segment(lead.ids, lead.count, image_write_segments(segments, NULL, &images, layout));
    text[1] = causal_segment(state.ids, state.count, &text[0]);
    text[2] = causal_segment(prompt->tail->tokens.ids, prompt->tail->tokens.count, &text[1]);
    for (size_t i = 0; i < count; i++) {
        if (!read_tokens(&segments[i], i + 1 == count ? prompt->tail : NULL, layout, decision->arena)) {
            return FAIL_MEMORY(error);
        }
        decision->answers.input_tokens += segments[i].length;
    }
    decision->plan = (struct plan){segments, count};
    return true;
}

static bool prepare(struct decision *decision, const struct layout *layout, struct error *error) {
    const struct template_model *model = layout->details;
    struct encoding encoding = {
        .writer = writer_start(decision, &model->decoder, error), .decision = decision, .layout = layout};
    struct window *window = &encoding.writer.window;
    struct clef_input *input = decision->progress = ARENA_NEW(decision->arena, struct clef_input, 1);
    struct encoded_prompt prompt;
    const bool ok =
        window_follow_request(window, decision->request, error) &&
        rendering_start(&encoding.rendering, decision, model, error) &&
        ((input && sort_options(input, encoding.rendering.request, decision->arena)) || FAIL_MEMORY(error)) &&
        encoding_run(&prompt, &encoding,
                     (struct asked){input->questions, input->questions, input->question_count, false}, true);
    bytes_free(&encoding.writer.prompt.text);
    if (!ok) {
        return false;
    }
    const struct tokens state = prompt.state->rest;
    const struct sequence_size size = {state.count, prompt.lead.length + prompt.tail->length,
                                       state.stopped_early || prompt.tail->tokens.stopped_early};
    window->image_tokens = prompt.lead.length - prompt.lead.tokens.count + 3 * prompt.lead.images.count;
    if (!window_check(window, &input->questions[input->question_count - 1], size, error)) {
        return false;
    }
    const struct state_cut cut = truncation_fit(window, size.state, prompt.state->turns, size.question);
    for (size_t i = 0; i < input->question_count; i++) {
        truncation_report(&decision->answers.items[i], cut);
    }
    input->marks = prompt.tail->marks;
    input->ids = prompt.tail->tokens.ids;
    input->token_count = size.question + cut.length;
    return plan_prompt(decision, layout, &prompt, cut, error);
}

static bool finish(struct decision *decision, const struct layout *layout, const float *readouts, struct error *error) {
    const struct template_model *model = layout->details;
    struct clef_input *input = decision->progress;
    double *logits = ARENA_NEW(decision->arena, double, input->option_count);
    input->readouts = readouts;
    if (!logits || !clef_head_run(logits, model->own, input)) {
        return FAIL_MEMORY(error);
    }
    for (size_t i = 0; i < input->question_count; logits += input->questions[i++].option_count) {
        const struct question *question = &decision->request->questions[i];
        double *values = decision->answers.items[i].probabilities;
        for (size_t option = 0; option < question->option_count; option++) {
            values[option] = logits[place_of(question, option)];
        }
        softmax(values, question->option_count, 1);
    }
    return true;
}

static bool open_model(struct layout *layout, struct origin origin, struct layout_options options,
                       struct settings *settings) {
    struct settings_scope config;
    struct template_model *model = files_read_config(&config, origin.source, CONFIG_FILE, settings)
                                       ? template_model_open(layout, origin.source, &style, options, settings)
                                       : NULL;
    layout->imports[0] = (struct tensor_import){.file = HEAD_FILE, .from = "", .to = "head."};
    return model && (model->own = clef_head_declare(&layout->net, config)) &&
           decoder_check_chat_tokens(layout, settings->error) &&
           vision_open(layout, origin.source, "", options, settings);
}

static bool read_weights(struct layout *layout, const struct weights *weights, struct arena *arena,
                         struct error *error) {
    const struct template_model *model = layout->details;
    return clef_head_read_weights((struct clef_head *)model->own, weights, arena, error);
}

static bool recognise(bool *matches, struct source *source, struct error *error) {
    return source_has(matches, source, CONFIG_FILE, error);
}

// The sizes include the heads, whose 244 and 256 MB are computed from their shapes in BF16.
static const struct known_model known_models[] = {
    {"clef", "Cloudflare/clef", "2f3de3dd85f379784083b0814d997ab627200f0c",
     .description = "Clef, for text and images, on Qwen3.8-27B", .release_date = "2026-09-30", .megabytes = 54970,
     .licence = APACHE_LICENCE},
    {"clef-flash", "Cloudflare/clef-flash", "17f0b0ad64efb65d273590632833508766b2aae6",
     .description = "Clef Flash, for text and images, on Qwen3.5-9B", .release_date = "2026-09-30", .megabytes = 19060,
     .licence = APACHE_LICENCE},
    {0},
};

const struct family clef_family = {
    .name = "clef",
    .description = "A Clef checkpoint",
    .own_files = {CONFIG_FILE, HEAD_FILE},
    .known_models = known_models,
    .recognise = recognise,
    .open = open_model,
    .read_weights = read_weights,
    .prepare = prepare,
    .finish = finish,
};

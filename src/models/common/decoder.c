#include "models/common/decoder.h"

#include "base/numbers.h"
#include "models/common/files.h"

// The tuned models were trained through the class that Transformers picks, and most classes override the file's split.
// The model's type decides if tokenizer_config.json names no class, and for Qwen2 always.
static enum tokenizer_split read_split(struct settings_scope config, struct str model_type) {
    static const char *const classes[] = {
        "TokenizersBackend",
        "PreTrainedTokenizerFast",
        "Qwen3_5Tokenizer",
        "Qwen3_5TokenizerFast",
        "Qwen2Tokenizer",
        "Qwen2TokenizerFast",
        "GPT2Tokenizer",
        "GPT2TokenizerFast",
        "GemmaTokenizer",
        "GemmaTokenizerFast",
        "LlamaTokenizer",
        "LlamaTokenizerFast",
        NULL,
    };
    static const enum tokenizer_split splits[] = {TOKENIZER_SPLIT_AS_FILE, TOKENIZER_SPLIT_QWEN35,
                                                  TOKENIZER_SPLIT_QWEN2,   TOKENIZER_SPLIT_GPT2,
                                                  TOKENIZER_SPLIT_GEMMA,   TOKENIZER_SPLIT_LLAMA};
    if (settings_has(config, "tokenizer_class") && !str_is(model_type, "qwen2")) {
        return splits[settings_choice(config, "tokenizer_class", classes) / 2];
    }
    return model_type.size == 0 || str_starts_with(model_type, "qwen3_5") ? TOKENIZER_SPLIT_QWEN35
           : str_starts_with(model_type, "qwen")                          ? TOKENIZER_SPLIT_QWEN2
           : str_starts_with(model_type, "gemma3")                        ? TOKENIZER_SPLIT_GEMMA
                                                                          : TOKENIZER_SPLIT_AS_FILE;
}

// Prompts are encoded in parts, which only gives the whole's ids if the tokenizer cuts where Qwen's does.
static bool check_cuts(const struct layout *layout, struct settings *settings) {
    static const char *const parts[] = {"user\n", "App tree", ":\n", "A", ". [state]", " one\n\nOptions"};
    struct tokens whole;
    if (!files_encode(&whole, layout, "user\nApp tree:\nA. [state] one\n\nOptions", settings)) {
        return false;
    }
    size_t at = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        struct tokens part;
        if (!files_encode(&part, layout, parts[i], settings)) {
            return false;
        }
        if (at + part.count > whole.count || memcmp(whole.ids + at, part.ids, part.count * sizeof *part.ids) != 0) {
            return FAIL(settings->error, ERROR_FILE,
                        "tokenizer.json does not split words as Qwen's does: it is another model's tokenizer");
        }
        at += part.count;
    }
    return true;
}

static bool read_tokenizer(struct layout *layout, struct source *source, const struct decoder_style *style,
                           struct str model_type, struct settings *settings) {
    const bool is_plain = style->has_plain_tokenizer;
    struct tokenizer_options options = {.tags_are_control = true};
    if (!is_plain) {
        struct settings_scope config;
        if (!files_read_config(&config, source, "tokenizer_config.json", settings)) {
            return false;
        }
        options.split = style->keeps_file_split ? TOKENIZER_SPLIT_AS_FILE : read_split(config, model_type);
        options.class_settings = config.object;
        options.added_tokens_decoder = settings_child(config, "added_tokens_decoder").object;
    }
    return !settings->failed &&
           files_open_tokenizer(layout, source, "tokenizer.json", options, layout->net.head.table_rows,
                                settings->error) &&
           (is_plain || style->takes_any_split || check_cuts(layout, settings));
}

// Returns the most tokens that a prompt may have.
static size_t read_network(struct net_spec *net, struct settings_scope config, struct str model_type) {
    const struct backbone_ops *ops = net->backbone.ops ? net->backbone.ops : decoder_backbone_for(model_type);
    backbone_read_config(&net->backbone, ops ? ops : &qwen35_backbone, config);
    net->head = (struct head_spec){.table_rows = net->backbone.vocabulary_size};
    return min_size(net->backbone.max_positions, net->sees_whole_path ? SEGMENT_MAX_TOKENS : SIZE_MAX);
}

struct decoder *decoder_open(struct layout *layout, struct source *source, const struct decoder_style *style,
                             struct layout_options options, struct settings *settings) {
    struct decoder *decoder = ARENA_NEW(settings->arena, struct decoder, 1);
    struct source *base = layout->base ? layout->base : source;
    struct settings_scope config;
    if (!(decoder || FAIL_MEMORY(settings->error)) || !files_read_config(&config, base, "config.json", settings)) {
        return NULL;
    }
    decoder->style = style;
    layout->details = decoder;
    const struct str model_type = json_string(json_get(config.object, "model_type"));
    const size_t positions = read_network(&layout->net, config, model_type);
    if (settings->failed || !window_open_decoder(&decoder->window, options, positions, config, style->max_len) ||
        !read_tokenizer(layout, style->has_own_tokenizer ? source : base, style, model_type, settings) ||
        !files_encode(&decoder->opening, layout, style->opening, settings) ||
        !files_encode(&decoder->after_state, layout, style->after_state, settings)) {
        return NULL;
    }
    decoder->vocabulary.tokenizer = layout->tokenizer;
    layout->net.max_path = decoder->window.max_len;
    return decoder;
}

void decoder_add_output(struct decoder *decoder, struct layout *layout, int32_t token, double bias) {
    const size_t index = decoder->output_count++;
    decoder->outputs[index] = token;
    decoder->biases[index] = bias;
    decoder->picks[index].table_row = (uint32_t)index;
    layout->net.head.selection = decoder->outputs;
    layout->net.head.selection_count = decoder->output_count;
}

bool decoder_add_labels(struct decoder *decoder, struct layout *layout, size_t count, struct settings *settings) {
    enum { LETTERS = 26 };
    decoder->first_label = decoder->output_count;
    for (size_t i = 0; i < LETTERS + LETTERS * LETTERS && decoder->label_count < count; i++) {
        char *label = decoder->labels[decoder->label_count];
        label[0] = (char)('A' + (i < LETTERS ? i : i / LETTERS - 1));
        label[1] = (char)(i < LETTERS ? 0 : 'A' + i % LETTERS);
        struct tokens tokens;
        if (!files_encode(&tokens, layout, label, settings)) {
            return false;
        }
        if (tokens.count == 1) {
            decoder_add_output(decoder, layout, tokens.ids[0], 0);
            decoder->label_count++;
        }
    }
    if (decoder->label_count < count) {
        return FAIL(settings->error, ERROR_FILE,
                    "tokenizer.json has a token for only %zu of the labels A to ZZ, and the model needs %zu: it is "
                    "another model's tokenizer",
                    decoder->label_count, count);
    }
    settings_record(settings, "labels", "tokenizer.json", "%zu, A to %s", count, decoder->labels[count - 1]);
    return true;
}

bool decoder_add_characters(struct decoder *decoder, struct layout *layout, const char *characters,
                            struct settings *settings) {
    decoder->first_label = decoder->output_count;
    for (; *characters; characters++) {
        const int32_t id = tokenizer_id_of(decoder->vocabulary.tokenizer, (struct str){characters, 1});
        if (id < 0) {
            return FAIL(settings->error, ERROR_FILE, "tokenizer.json has no token for the label %c", *characters);
        }
        decoder->labels[decoder->label_count++][0] = *characters;
        decoder_add_output(decoder, layout, id, 0);
    }
    return true;
}

bool decoder_check_chat_tokens(const struct layout *layout, struct error *error) {
    static const char *const needed[] = {"<|im_start|>", "<|im_end|>", "<think>", "</think>", NULL};
    return files_require_tokens(layout, needed, error);
}

struct writer writer_start(const struct decision *decision, const struct decoder *decoder, struct error *error) {
    return (struct writer){
        .prompt = {.vocabulary = &decoder->vocabulary, .arena = decision->arena, .error = error},
        .decoder = decoder,
        .request = decision->request,
        .window = decoder->window,
    };
}

struct tokens writer_encode(struct writer *writer) {
    struct tokens tokens = {0};
    writer->failed = writer->failed || !prompt_encode(&tokens, &writer->prompt, window_counted(&writer->window)) ||
                     !window_spend(&writer->window, tokens.count, writer->prompt.error);
    prompt_clear(&writer->prompt);
    return writer->failed ? (struct tokens){0} : tokens;
}

struct tokens writer_encode_heading(struct writer *writer, const struct question *question) {
    if (!writer->decoder->style->write_heading) {
        return (struct tokens){0};
    }
    writer->decoder->style->write_heading(writer, question);
    return writer_encode(writer);
}

// Writes the text again, with an image's marker for each IMAGE_SPOT.
static void mark_images(struct prompt *prompt) {
    struct bytes text = prompt->text;
    prompt->text = (struct bytes){.failed = text.failed};
    struct str rest = bytes_str(&text);
    for (const char *spot; (spot = memchr(rest.data, *IMAGE_SPOT, rest.size));) {
        const size_t before = (size_t)(spot - rest.data);
        bytes_append(&prompt->text, (struct str){rest.data, before});
        prompt_add_control(prompt, STR(VISION_MARKER));
        rest = (struct str){spot + 1, rest.size - before - 1};
    }
    bytes_append(&prompt->text, rest);
    bytes_free(&text);
}

static void write_state(void *context, const struct json *state) {
    struct writer *writer = context;
    const struct decoder_style *style = writer->decoder->style;
    writer_add(writer, style->before_state);
    for (size_t i = 0; writer->has_image_spots && i < writer->request->spot_count; i++) {
        writer_add(writer, writer->request->spots[i].place == IMAGE_BEFORE_STATE ? IMAGE_SPOT : "");
    }
    if (style->write_state) {
        style->write_state(writer, state);
    } else {
        prompt_add_value(&writer->prompt, state);
    }
    if (writer->has_image_spots) {
        mark_images(&writer->prompt);
    }
    writer_add_control(writer, style->after_state);
}

bool writer_encode_state(struct tokens *out, struct turns *turns, struct writer *writer) {
    return truncation_encode_state(out, turns, &writer->prompt, &writer->window, writer->request->state, write_state,
                                   writer);
}

void writer_add_option(struct writer *writer, const struct question *question, size_t index) {
    const struct question_option *option = &question->options[index];
    if (question->kind == QUESTION_NOUL) {
        writer_add(writer, index == 0 ? "no" : "yes");
    } else {
        bytes_append(&writer->prompt.text, option->name);
    }
    if (prompt_has_text(option->description) || (question->kind == QUESTION_SCORE && option->description)) {
        writer_add(writer, ": ");
        prompt_add_value(&writer->prompt, option->description);
    }
}

void writer_add_described(struct writer *writer, const struct question *question) {
    for (size_t i = 0; i < question->option_count; i++) {
        const struct question_option *option = &question->options[question->kind == QUESTION_NOUL ? 1 - i : i];
        if (prompt_has_text(option->description)) {
            writer_add(writer, "\n");
            bytes_append(&writer->prompt.text, option->name);
            writer_add(writer, ": ");
            prompt_add_value(&writer->prompt, option->description);
        }
    }
}

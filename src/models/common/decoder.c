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

// Gemma's vocabulary has HTML tags as added tokens, and those are ordinary text.
static bool read_tokenizer(struct decoder *decoder, struct layout *layout, struct source *source,
                           const struct decoder_style *style, struct str model_type, struct settings *settings) {
    const bool is_plain = style->has_plain_tokenizer;
    struct tokenizer_options options = {.tags_are_control = !str_starts_with(model_type, "gemma")};
    if (!is_plain) {
        if (!files_read_config(&decoder->tokenizer_config, source, "tokenizer_config.json", settings)) {
            return false;
        }
        const struct settings_scope config = decoder->tokenizer_config;
        const bool ignores_class = style->ignores_qwen_class && layout->net.backbone.ops == &qwen35_backbone;
        options.split = ignores_class ? TOKENIZER_SPLIT_QWEN35 : read_split(config, model_type);
        options.class_settings = config.object;
        options.added_tokens_decoder = settings_child(config, "added_tokens_decoder").object;
    }
    return !settings->failed &&
           files_open_tokenizer(layout, source, "tokenizer.json", options, layout->net.head.table_rows,
                                settings->error) &&
           (is_plain || style->takes_any_split || check_cuts(layout, settings));
}

bool decoder_open(struct decoder *decoder, struct layout *layout, struct source *source,
                  const struct decoder_style *style, struct layout_options options, struct settings *settings) {
    struct source *base = layout->base ? layout->base : source;
    struct settings_scope config;
    if (!files_read_config(&config, base, "config.json", settings)) {
        return false;
    }
    const struct str model_type = decoder->model_type = json_string(json_get(config.object, "model_type"));
    const struct backbone_ops *ops = decoder_backbone_for(model_type);
    struct net_spec *net = &layout->net;
    backbone_read_config(&net->backbone, ops ? ops : &qwen35_backbone, config);
    net->head = (struct head_spec){.table_rows = net->backbone.vocabulary_size};
    const size_t positions =
        min_size(net->backbone.max_positions, net->sees_whole_path ? SEGMENT_MAX_TOKENS : SIZE_MAX);
    if (settings->failed || !window_open_decoder(&decoder->window, options, positions, config, style->max_len) ||
        !read_tokenizer(decoder, layout, style->has_own_tokenizer ? source : base, style, model_type, settings)) {
        return false;
    }
    decoder->vocabulary.tokenizer = layout->tokenizer;
    net->max_path = decoder->window.max_len;
    return true;
}

bool decoder_check_chat_tokens(const struct layout *layout, struct error *error) {
    static const char *const needed[] = {"<|im_start|>", "<|im_end|>", "<think>", "</think>", NULL};
    return files_require_tokens(layout, needed, error);
}

struct writer writer_start(const struct decision *decision, const struct decoder *decoder, struct error *error) {
    return (struct writer){
        .prompt = {.vocabulary = &decoder->vocabulary, .arena = decision->arena, .error = error},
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

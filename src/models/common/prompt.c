#include "models/common/prompt.h"

#include "base/utf8.h"
#include "json/print.h"

void prompt_add_value(struct prompt *prompt, const struct json *value) {
    if (json_is(value, JSON_STRING)) {
        bytes_append(&prompt->text, json_string(value));
    } else if (value) {
        json_print_python(&prompt->text, value);
    }
}

void prompt_add_control(struct prompt *prompt, struct str text) {
    if (text.size == 0) {
        return;
    }
    if (prompt->trusted_count > 0 && prompt->trusted[prompt->trusted_count - 1].end == prompt->text.size) {
        bytes_append(&prompt->text, text);
        prompt->trusted[prompt->trusted_count - 1].end = (uint32_t)prompt->text.size;
        return;
    }
    if (prompt->trusted_count == prompt->trusted_capacity) {
        const size_t capacity = 2 * prompt->trusted_capacity + 4;
        struct token_range *larger = ARENA_NEW(prompt->arena, struct token_range, capacity);
        if (!larger) {
            prompt->text.failed = true;
            return;
        }
        for (size_t i = 0; i < prompt->trusted_count; i++) {
            larger[i] = prompt->trusted[i];
        }
        prompt->trusted = larger;
        prompt->trusted_capacity = capacity;
    }
    const size_t start = prompt->text.size;
    bytes_append(&prompt->text, text);
    prompt->trusted[prompt->trusted_count++] = (struct token_range){(uint32_t)start, (uint32_t)prompt->text.size};
}

void prompt_clear(struct prompt *prompt) {
    bytes_clear(&prompt->text);
    prompt->trusted_count = 0;
}

// Replaces each mask token with a space, in place. Returns the new size.
static size_t blank_masks(char *text, size_t size, struct str mask) {
    size_t read = 0;
    size_t written = 0;
    while (read < size) {
        const char *found = memmem(text + read, size - read, mask.data, mask.size);
        const size_t kept = found ? (size_t)(found - text) - read : size - read;
        if (written != read) {
            memmove(text + written, text + read, kept);
        }
        read += kept;
        written += kept;
        if (found) {
            read += mask.size;
            text[written++] = ' ';
        }
    }
    return written;
}

// The tokenizer can stop only between words, so a huge text is first judged by its start: one word of 30 MB would
// take seconds and hundreds of megabytes to be found too long.
static bool encode_enough(struct tokens *out, const struct prompt *prompt, size_t enough) {
    enum { SAMPLE_BYTES = 1 << 20 };
    const struct tokenizer *tokenizer = prompt->vocabulary->tokenizer;
    const struct encode_options options = {.continues = prompt->continues,
                                           .enough = enough,
                                           .trusted = prompt->trusted,
                                           .trusted_count = prompt->trusted_count};
    const struct str text = bytes_str(&prompt->text);
    for (size_t size = SAMPLE_BYTES; enough > 0 && size < text.size; size *= 2) {
        const struct str sample = {text.data, utf8_start(text, size)};
        if (!tokenizer_encode(out, tokenizer, sample, options, prompt->arena, prompt->error)) {
            return false;
        }
        if (out->count > enough) {
            out->stopped_early = true;
            return true;
        }
    }
    return tokenizer_encode(out, tokenizer, text, options, prompt->arena, prompt->error);
}

void prompt_blank_masks(struct prompt *prompt) {
    if (prompt->vocabulary->mask_text.size > 0 && prompt->trusted_count == 0) { // blanking would move the ranges
        prompt->text.size = blank_masks(prompt->text.data, prompt->text.size, prompt->vocabulary->mask_text);
    }
}

bool prompt_encode(struct tokens *out, struct prompt *prompt, size_t enough) {
    if (prompt->text.failed) {
        return FAIL_MEMORY(prompt->error);
    }
    prompt_blank_masks(prompt);
    const bool encoded = encode_enough(out, prompt, enough);
    prompt_clear(prompt);
    return encoded;
}

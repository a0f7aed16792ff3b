#include "tokenizer/piece.h"

#include "base/numbers.h"

size_t character_count(struct str text) {
    size_t count = 0;
    for (size_t i = 0; i < text.size; i++) {
        count += !utf8_continues(text.data[i]);
    }
    return count;
}

size_t skip_ascii(struct str text, size_t at) {
    for (uint64_t block; text.size - at >= sizeof block; at += sizeof block) {
        memcpy(&block, text.data + at, sizeof block);
        if (block & 0x8080808080808080U) {
            break;
        }
    }
    while (at < text.size && (uint8_t)text.data[at] < 0x80) {
        at++;
    }
    return at;
}

void rewriter_begin(struct rewriter *rewriter, struct piece source) {
    rewriter->changed = false;
    rewriter->source = source;
    rewriter->done = 0;
    rewriter->text.size = 0;
    rewriter->origins.size = 0;
}

// Returns room for the origins of the new bytes, or NULL if there are none to write.
static inline struct token_range *append(struct rewriter *rewriter, struct str text) {
    if (rewriter->text.size > PIECE_MAX_SIZE || text.size == 0) {
        return NULL;
    }
    bytes_append(&rewriter->text, text);
    struct bytes *origins = &rewriter->origins;
    const size_t size = text.size * sizeof(struct token_range);
    if (!rewriter->tracks_origins || !bytes_reserve(origins, size)) {
        return NULL;
    }
    origins->size += size;
    return (struct token_range *)(origins->data + origins->size - size);
}

static inline struct token_range origin_of_byte(struct piece piece, size_t at) {
    const uint32_t start = piece.start + (uint32_t)at;
    const bool is_whole = !piece.origins && (uint8_t)piece.text.data[at] < 0x80;
    return is_whole ? (struct token_range){start, start + 1} : piece_origin(piece, at, at + 1);
}

void rewriter_drop(struct rewriter *rewriter, size_t start, size_t end) {
    const struct piece kept = piece_slice(rewriter->source, rewriter->done, start);
    struct token_range *origins = append(rewriter, kept.text);
    if (origins && kept.origins) {
        memcpy(origins, kept.origins, kept.text.size * sizeof *origins);
    } else if (origins) {
        for (size_t i = 0; i < kept.text.size; i++) {
            origins[i] = origin_of_byte(kept, i);
        }
    }
    rewriter->done = end;
    rewriter->changed = true;
}

void rewriter_put(struct rewriter *rewriter, struct str text, size_t origin) {
    struct token_range *origins = append(rewriter, text);
    if (origins) {
        const struct token_range range = origin_of_byte(rewriter->source, origin);
        for (size_t i = 0; i < text.size; i++) {
            origins[i] = range;
        }
    }
    rewriter->changed = true;
}

void rewriter_map(struct rewriter *rewriter, character_rule *rule) {
    const struct str text = rewriter->source.text;
    for (size_t at = 0, next; at < text.size; at = next) {
        uint32_t code_point;
        uint32_t mapped[RULE_MAX_CHARACTERS];
        next = character_read(&code_point, text, at);
        const size_t count = rule(mapped, code_point);
        if (count == 1 && mapped[0] == code_point) {
            continue;
        }
        rewriter_drop(rewriter, at, next);
        for (size_t i = 0; i < count; i++) {
            char bytes[4];
            rewriter_put(rewriter, (struct str){bytes, utf8_encode(bytes, mapped[i])}, at);
        }
    }
}

// Rewrites the source up to `end`. No branch could predict where the matches are, so each byte writes as much as the
// longest replacement, and the next byte overwrites the excess.
static bool replace_until(struct rewriter *rewriter, size_t end, uint8_t old, struct str short_text) {
    const size_t room = (end - rewriter->done) * SHORT_TEXT_MAX_SIZE;
    if (rewriter->text.size > PIECE_MAX_SIZE || !bytes_reserve(&rewriter->text, room) ||
        (rewriter->tracks_origins && !bytes_reserve(&rewriter->origins, room * sizeof(struct token_range)))) {
        return false;
    }
    const struct piece source = rewriter->source;
    char *text = rewriter->text.data;
    struct token_range *origins = rewriter->tracks_origins ? (struct token_range *)rewriter->origins.data : NULL;
    uint32_t replacement = 0;
    memcpy(&replacement, short_text.data, short_text.size);
    size_t size = rewriter->text.size;
    for (size_t at = rewriter->done; at < end; at++) {
        const uint32_t byte = (uint8_t)source.text.data[at];
        const uint32_t match_mask = byte == old ? UINT32_MAX : 0;
        const uint32_t written = (replacement & match_mask) | (byte & ~match_mask);
        memcpy(text + size, &written, sizeof written);
        if (origins) {
            const struct token_range origin = origin_of_byte(source, at);
            for (size_t i = 0; i < SHORT_TEXT_MAX_SIZE; i++) {
                origins[size + i] = origin;
            }
        }
        size += (short_text.size & match_mask) | (1 & ~match_mask);
    }
    bytes_commit(&rewriter->text, size - rewriter->text.size);
    rewriter->origins.size = origins ? size * sizeof *origins : 0;
    rewriter->done = end;
    return true;
}

void rewriter_replace_ascii(struct rewriter *rewriter, char old, struct str short_text) {
    enum { STRETCH = 4096 }; // so that little room is reserved in vain
    const struct str text = rewriter->source.text;
    rewriter->changed = memchr(text.data, old, text.size) != NULL;
    for (bool goes_on = rewriter->changed; goes_on && rewriter->done < text.size;) {
        goes_on = replace_until(rewriter, min_size(rewriter->done + STRETCH, text.size), (uint8_t)old, short_text);
    }
}

bool rewriter_finish(struct piece *out, struct rewriter *rewriter, struct error *error) {
    if (!rewriter->changed) {
        *out = rewriter->source;
        return true;
    }
    rewriter_drop(rewriter, rewriter->source.text.size, rewriter->source.text.size);
    if (rewriter->text.size > PIECE_MAX_SIZE) {
        return FAIL(error, ERROR_TOO_MANY_TOKENS, "the normalized text is over the tokenizer's limit of %d MiB",
                    PIECE_MAX_SIZE >> 20);
    }
    *out = (struct piece){bytes_str(&rewriter->text), (const struct token_range *)rewriter->origins.data, 0};
    return (!rewriter->text.failed && !rewriter->origins.failed) || FAIL_MEMORY(error);
}

void rewriter_free(struct rewriter *rewriter) {
    bytes_free(&rewriter->text);
    bytes_free(&rewriter->origins);
}

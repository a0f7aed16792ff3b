#include "dataset/table/text_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/option_names.h"
#include "base/utf8.h"

struct signature {
    const char *bytes;
    size_t size;
    const char *meaning;
};

#define SIGNATURE(bytes, meaning)                                                                                      \
    { bytes, sizeof(bytes) - 1, meaning }

static const char *meaning_of(struct str start, const struct signature *signatures, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (start.size >= signatures[i].size && memcmp(start.data, signatures[i].bytes, signatures[i].size) == 0) {
            return signatures[i].meaning;
        }
    }
    return NULL;
}

// Returns iconv's name for the encoding that a byte-order mark declares, or NULL.
static const char *encoding_of_bom(struct str start) {
    static const struct signature marks[] = {
        SIGNATURE("\xFF\xFE\0\0", "UTF-32LE"), SIGNATURE("\0\0\xFE\xFF", "UTF-32BE"), SIGNATURE("\xFF\xFE", "UTF-16LE"),
        SIGNATURE("\xFE\xFF", "UTF-16BE"),     SIGNATURE("\xEF\xBB\xBF", "UTF-8"),
    };
    return meaning_of(start, marks, COUNT_OF(marks));
}

static bool refuse_binary(struct str start, struct error *error) {
    static const struct signature kinds[] = {
        SIGNATURE("PK\3\4", "a workbook or a ZIP archive; save the sheet as CSV"),
        SIGNATURE("\xD0\xCF\x11\xE0", "an Excel 97 workbook; save the sheet as CSV"),
        SIGNATURE("\x1F\x8B", "compressed with gzip; unpack it, or pipe it through zcat and give - as the input"),
        SIGNATURE("\x28\xB5\x2F\xFD", "compressed with zstd; unpack it first"),
        SIGNATURE("PAR1\x15", "a Parquet file; export it as CSV or JSON Lines"),
        SIGNATURE("%PDF-", "a PDF, not a table"),
        SIGNATURE("\x89PNG", "an image; give its folder"),
        SIGNATURE("\xFF\xD8\xFF", "an image; give its folder"),
    };
    const char *kind = meaning_of(start, kinds, COUNT_OF(kinds));
    return !kind || FAIL(error, ERROR_USAGE, "it is %s", kind);
}

enum { MAX_GROWTH = 12 }; // bytes of UTF-8 for one byte of any encoding: TSCII has up to four letters in one

static bool fail_to_read(struct error *error) {
    return FAIL(error, ERROR_FILE, "cannot read it: %s", strerror(errno));
}

// Records are read twice, which a pipe does not allow.
static bool copy_to_temporary(struct text_file *file, struct error *error) {
    const char *folder = getenv("TMPDIR");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/onepass-XXXXXX", folder && *folder ? folder : "/tmp");
    const int descriptor = mkostemp(path, O_CLOEXEC);
    FILE *copy = descriptor >= 0 && unlink(path) == 0 ? fdopen(descriptor, "w+") : NULL;
    bool ok = copy != NULL;
    char piece[BUFSIZ];
    while (ok && !feof(file->stream)) {
        const size_t size = fread(piece, 1, sizeof piece, file->stream);
        ok = !ferror(file->stream) && fwrite(piece, 1, size, copy) == size;
    }
    ok = (ok && fseek(copy, 0, SEEK_SET) == 0) ||
         FAIL(error, ERROR_FILE, "cannot copy it to %s: %s", path, strerror(errno));
    fclose(file->stream);
    file->stream = copy;
    return ok;
}

// Appends the next piece to the bytes that are left over.
static bool read_piece(struct text_file *file, struct error *error) {
    struct bytes *bytes = &file->undecoded;
    if (!bytes_reserve(bytes, TEXT_PIECE_SIZE)) {
        return FAIL_MEMORY(error);
    }
    bytes->size += fread(bytes->data + bytes->size, 1, TEXT_PIECE_SIZE, file->stream);
    return !ferror(file->stream) || fail_to_read(error);
}

static void drop_start(struct bytes *bytes, size_t size) {
    if (size) {
        bytes->size -= size;
        memmove(bytes->data, bytes->data + size, bytes->size);
    }
}

static bool read_mark_and_digest(struct text_file *file, struct error *error) {
    bool ok = read_piece(file, error) && refuse_binary(bytes_str(&file->undecoded), error);
    const char *marked = encoding_of_bom(bytes_str(&file->undecoded));
    file->encoding = marked ? marked : file->encoding;
    struct sha256 hash = {0};
    while (ok && file->undecoded.size) {
        sha256_add(&hash, bytes_str(&file->undecoded));
        bytes_clear(&file->undecoded);
        ok = read_piece(file, error);
    }
    ok = ok && sha256_peek(file->digest, &hash, error);
    sha256_free(&hash);
    return ok;
}

bool text_file_open(struct text_file *file, const char *path, const char *encoding, struct error *error) {
    file->encoding = encoding ? encoding : "UTF-8";
    file->stream = strcmp(path, "-") == 0 ? fdopen(dup(STDIN_FILENO), "r") : fopen(path, "re");
    struct stat status;
    if (!file->stream || fstat(fileno(file->stream), &status) != 0) {
        return fail_to_read(error);
    }
    if (S_ISDIR(status.st_mode) || S_ISCHR(status.st_mode)) {
        return FAIL(error, ERROR_USAGE, "it is not a file or a pipe");
    }
    const bool is_whole_file = S_ISREG(status.st_mode) && ftell(file->stream) == 0;
    if (!(is_whole_file || copy_to_temporary(file, error)) || !read_mark_and_digest(file, error)) {
        return false;
    }
    file->converter = iconv_open("UTF-8", file->encoding);
    file->converts = (intptr_t)file->converter != -1;
    if (!file->converts) {
        return FAIL(error, ERROR_USAGE, "the encoding \"%s\" is unknown; iconv -l lists them", file->encoding);
    }
    return text_file_rewind(file, error);
}

bool text_file_rewind(struct text_file *file, struct error *error) {
    iconv(file->converter, NULL, NULL, NULL, NULL);
    bytes_clear(&file->undecoded);
    bytes_clear(&file->window);
    file->window_start = 0;
    file->line = 1;
    file->ended = file->after_return = false;
    return fseek(file->stream, 0, SEEK_SET) == 0 || fail_to_read(error);
}

struct str text_file_window(const struct text_file *file) {
    return (struct str){bytes_str(&file->window).data + file->window_start, file->window.size - file->window_start};
}

static void unify_line_ends(struct text_file *file, size_t start) {
    size_t kept = start;
    for (size_t at = start; at < file->window.size; at++) {
        const char character = file->window.data[at];
        if (character != '\n' || !file->after_return) {
            file->window.data[kept++] = (char)(character == '\r' ? '\n' : character);
        }
        file->after_return = character == '\r';
    }
    file->window.size = kept;
    file->window.data[kept] = '\0';
}

// Returns how much of iconv's output is Unicode, since glibc lets code points above U+10FFFF through.
static size_t valid_size(struct str text) {
    size_t at = 0;
    uint32_t code_point;
    for (size_t length = 1; length && at < text.size; at += length) {
        length = utf8_decode(&code_point, text.data + at, text.size - at);
    }
    return at;
}

// The fault lies at the window's end.
static bool fail_to_decode(struct text_file *file, struct error *error) {
    text_file_skip(file, text_file_window(file).size);
    return FAIL(error, ERROR_USAGE,
                file->has_encoding_option ? "line %zu is not %s text; name the file's encoding with %s, such as "
                                            "windows-1252, windows-1250, shift_jis or utf-16le"
                                          : "line %zu is not %s text; save the file as UTF-8",
                file->line, file->encoding, option_name("encoding"));
}

static bool decode_piece(struct text_file *file, struct error *error) {
    if (!read_piece(file, error)) {
        return false;
    }
    struct bytes *window = &file->window;
    const size_t start = window->size;
    char *input = file->undecoded.data;
    size_t left = file->undecoded.size;
    size_t room = MAX_GROWTH * (left + 1);
    if (!bytes_reserve(window, room + 1)) {
        return FAIL_MEMORY(error);
    }
    // The next piece may finish a character that this one cuts. At the end, a converter gives up what it held back.
    char *output = window->data + start;
    file->ended = feof(file->stream);
    bool ok = iconv(file->converter, &input, &left, &output, &room) != (size_t)-1 || (errno == EINVAL && !file->ended);
    ok = ok && (!file->ended || iconv(file->converter, NULL, NULL, &output, &room) != (size_t)-1);
    window->size += valid_size((struct str){window->data + start, (size_t)(output - window->data) - start});
    ok = ok && window->data + window->size == output;
    drop_start(&file->undecoded, file->undecoded.size - left);
    unify_line_ends(file, start);
    // UTF-16 without a mark can be valid UTF-8, but has zero bytes from its first line on.
    const size_t first_line_size = file->line == 1 && start == 0 ? strcspn(bytes_str(window).data, "\n") : window->size;
    if (first_line_size < window->size && window->data[first_line_size] == '\0') {
        window->size = first_line_size;
        ok = false;
    }
    return ok || fail_to_decode(file, error);
}

bool text_file_extend(struct text_file *file, struct error *error) {
    drop_start(&file->window, file->window_start);
    file->window_start = 0;
    const size_t wanted = 2 * file->window.size;
    bool ok = true;
    while (ok && !file->ended && file->window.size <= wanted) {
        ok = decode_piece(file, error);
    }
    return ok;
}

void text_file_skip(struct text_file *file, size_t size) {
    const struct str window = text_file_window(file);
    for (size_t at = 0; at < size; at++) {
        file->line += window.data[at] == '\n';
    }
    file->window_start += size;
}

bool text_file_skip_line(struct text_file *file, struct error *error) {
    for (;;) {
        const struct str window = text_file_window(file);
        const char *end = memchr(window.data, '\n', window.size);
        text_file_skip(file, end ? (size_t)(end - window.data) + 1 : window.size);
        if (end || file->ended) {
            return true;
        }
        if (!text_file_extend(file, error)) {
            return false;
        }
    }
}

bool text_file_skip_blanks(struct text_file *file, const char *also, struct error *error) {
    static const char mark[] = "\xEF\xBB\xBF"; // joined files have one in the middle too
    for (;;) {
        const struct str window = text_file_window(file);
        if (window.size < sizeof mark && !file->ended) {
            if (!text_file_extend(file, error)) {
                return false;
            }
        } else if (str_starts_with(window, mark)) {
            text_file_skip(file, sizeof mark - 1);
        } else if (window.size && window.data[0] &&
                   (strchr(" \n\x1A", window.data[0]) || strchr(also, window.data[0]))) {
            text_file_skip(file, 1);
        } else {
            return true;
        }
    }
}

void text_file_close(struct text_file *file) {
    if (file->stream) {
        fclose(file->stream);
    }
    if (file->converts) {
        iconv_close(file->converter);
    }
    bytes_free(&file->undecoded);
    bytes_free(&file->window);
}

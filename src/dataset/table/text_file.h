// A text file, seen through a moving window as UTF-8 with "\n" for every line end. The file is UTF-8 unless its
// byte-order mark or the caller names another encoding. Reading fails at the first byte that is not in that encoding.
#pragma once

#include <iconv.h>
#include <stdio.h>

#include "base/bytes.h"
#include "checkpoint/sha256.h"

enum { TEXT_PIECE_SIZE = 64 << 10, MAX_RECORD_SIZE = 16 << 20 };

struct text_file {
    FILE *stream;
    const char *encoding;
    bool has_encoding_option; // set before opening, if the user can name this file's encoding
    char digest[SHA256_TEXT_SIZE];
    size_t line; // of the window's start, from 1
    bool ended;  // the window reaches the end of the file

    bool converts;
    iconv_t converter;
    struct bytes undecoded;
    bool after_return;
    struct bytes window;
    size_t window_start;
};

// Reads the file through once, for its digest. "-" is standard input. `encoding` may be NULL, and a byte-order mark
// overrides it. Takes a zeroed struct, which must be closed even if this fails.
bool text_file_open(struct text_file *file, const char *path, const char *encoding, struct error *error);

bool text_file_rewind(struct text_file *file, struct error *error);

// The text is valid until the next text_file_extend.
struct str text_file_window(const struct text_file *file);

// Reads until the window has about doubled, or reaches the end of the file.
bool text_file_extend(struct text_file *file, struct error *error);

void text_file_skip(struct text_file *file, size_t size);

// Skips past the next line end, however far away that is.
bool text_file_skip_line(struct text_file *file, struct error *error);

// Skips white space, byte-order marks and the characters of `also`. The window is then empty only at the file's end.
bool text_file_skip_blanks(struct text_file *file, const char *also, struct error *error);

void text_file_close(struct text_file *file);

// Whole files, read or mapped. Errors name the path.
#pragma once

#include "base/arena.h"
#include "base/error.h"

// These two follow links, and return false if a path does not exist.
bool file_is_folder(const char *path);
bool file_is_same(const char *a, const char *b);

// Reads a regular file of at most `max_size` bytes. The contents are NUL-terminated.
bool file_read(struct str *contents, const char *path, size_t max_size, struct arena *arena, struct error *error);

// Maps a regular file read-only. An empty file gives empty contents. If the file is cut meanwhile, what is gone reads
// as zeros, so call file_check_unchanged after the last read.
bool file_map(struct str *contents, const char *path, struct error *error);
void file_unmap(struct str contents);

// Fails if the mapped file was cut or written to, or if a part of it could not be read. Any other memory passes.
bool file_check_unchanged(struct str contents, struct error *error);

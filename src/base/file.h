// Whole files, read or mapped. Errors name the path.
#pragma once

#include "base/arena.h"
#include "base/error.h"

// These two follow links, and return false if a path does not exist.
bool file_is_folder(const char *path);
bool file_is_same(const char *a, const char *b);

// Reads a regular file of at most `max_size` bytes. The contents are NUL-terminated.
bool file_read(struct str *contents, const char *path, size_t max_size, struct arena *arena, struct error *error);

// Maps a regular file read-only. An empty file gives empty contents.
bool file_map(struct str *contents, const char *path, struct error *error);
void file_unmap(struct str contents);

// Writing users' files without harm to any other. Before slow work, a command lists the files that it will write, and
// checks them against each other, against its standard streams and against each file that it reads. Files are told
// apart by device and inode, so links, redirections and other spellings of a path make no difference.
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "base/error.h"

enum { MAX_OUTPUT_FILES = 4 }; // the two standard streams among them

// A regular file, or the place where one would be created.
struct file_id {
    dev_t device;
    ino_t inode;             // of the file; of its folder if the file does not exist yet
    char name[NAME_MAX + 1]; // in that folder; empty if the file exists
};

struct output_files {
    struct file_id ids[MAX_OUTPUT_FILES];
    const char *names[MAX_OUTPUT_FILES]; // for messages
    size_t count;
};

// Standard output and standard error, as far as they are redirected to regular files.
struct output_files standard_output_files(void);

// Fails if the file is listed already, or if it cannot be written. A NULL path adds nothing.
bool output_files_add(struct output_files *outputs, const char *path, struct error *error);

// Fails if `input`, which the command reads, is among the outputs. NULL passes.
bool output_files_spare(const struct output_files *outputs, const char *input, struct error *error);

// The same for standard input.
bool output_files_spare_stdin(const struct output_files *outputs, struct error *error);

// Writes a new file beside `path` and renames it, so that a reader or a kill sees the old contents or the new.
bool save_file(const char *path, struct str contents, struct error *error);

// For use before slow work: fails if save_file is bound to. NULL passes.
bool check_savable(const char *path, struct error *error);

// Sets errno on failure.
bool write_all(int descriptor, struct str bytes);

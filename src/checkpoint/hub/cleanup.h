// Cache clean-up: lists the repositories in the Hugging Face cache, and measures or removes their files.
#pragma once

#include <stdint.h>

#include "base/arena.h"
#include "base/error.h"

// Lists the ids of the cached model repositories, sorted. The list is empty if there is no cache.
bool cleanup_list(const char ***repositories, size_t *count, struct arena *arena, struct error *error);

enum { CLEANUP_MAX_KEPT = 16 };

// Some of a repository's files. Both lists end with NULL.
struct cache_selection {
    const char *repository;
    const char *folder; // selects only the files inside this folder, unless it is NULL
    const char *kept_folders[CLEANUP_MAX_KEPT + 1];
    const char *kept_revisions[CLEANUP_MAX_KEPT + 1];
};

struct cache_usage {
    uint64_t bytes;
    uint64_t shared_bytes; // those that other repositories hold too, and that cleanup_remove therefore keeps
};

bool cleanup_measure(struct cache_usage *usage, struct cache_selection part, struct error *error);

// Keeps a blob that another file still links to. Refuses while a file of the repository is being downloaded.
bool cleanup_remove(struct cache_selection part, struct error *error);

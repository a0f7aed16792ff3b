// Where a model's files are: a folder, or one revision of a hub repository. A hub file is downloaded when it is
// first asked for, so a model's reader decides which files are needed, and a cached model needs no network.
#pragma once

#include "base/error.h"
#include "base/reporter.h"
#include "checkpoint/file_list.h"

// One thread at a time may use a source.
struct source;

struct source *source_open_folder(const char *path, struct error *error);

// `revision` is a commit, a branch or a tag, or NULL for "main". `subfolder` may be NULL.
struct source *source_open_hub(const char *repository, const char *revision, const char *subfolder,
                               struct reporter reporter, struct error *error);

// Opens a separate source at the same commit, on a folder inside this one or (with NULL) on the same folder.
struct source *source_open_inside(const struct source *source, const char *folder, struct error *error);

void source_close(struct source *source);

// Finds out whether a file exists, without downloading it. `name` is relative, with '/' between folders. Fails with
// ERROR_NETWORK or ERROR_HUB_REFUSED if neither the hub nor the cache can tell.
bool source_has(bool *exists, struct source *source, const char *name, struct error *error);

// Tells whether the file is on this machine, without asking the hub about it.
bool source_has_locally(struct source *source, const char *name);

// Tells whether the hub is out of reach while the cache holds some files but no list of them all.
bool source_is_cache_only(const struct source *source);

// Fills an empty list with the sorted names of the files. Those in folders below may be left out unless
// `is_recursive`. If they cannot all be listed, it fails, and the list holds those that are known.
bool source_list(struct file_list *list, struct source *source, bool is_recursive, struct error *error);

// Gets the file's local path, which is valid until the source is closed. An absent file is ERROR_FILE.
const char *source_file(struct source *source, const char *name, struct error *error);

// Adds every path that source_file has returned to the list. A NULL source adds nothing.
bool source_list_used(struct file_list *paths, const struct source *source, struct error *error);

// Returns a hub source's commit, once a file has been asked for. Returns NULL for a folder.
const char *source_commit(const struct source *source);

// Returns the local folder of the files. A hub source knows it once a file has been asked for.
const char *source_folder(const struct source *source);

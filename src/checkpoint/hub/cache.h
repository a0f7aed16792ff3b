// One repository's part of the Hugging Face cache, which other programs read and write too:
//
//   ROOT/models--OWNER--NAME/blobs/ETAG              the bytes (partial.h), or a link to them (shared_blobs.h)
//                            snapshots/COMMIT/FILE   a relative link to a blob
//                            refs/REVISION           the commit of a branch or a tag
//                            .no_exist/COMMIT/FILE   an empty mark: the commit has no such file
//                            trees/COMMIT.json       the list of the commit's files
//   ROOT/.locks/models--OWNER--NAME/ETAG.lock
//
// Every name given to these functions has passed checkpoint/names.h, which also makes every path fit.
#pragma once

#include <limits.h>

#include "base/reporter.h"
#include "checkpoint/hub/environment.h"
#include "checkpoint/names.h"

struct cache {
    char root[HUB_SETTING_SIZE];
    char repository[NAME_MAX + 1]; // models--OWNER--NAME
};

struct cache_path {
    char text[PATH_MAX];
};

// Touches no file, so a read-only cache works.
bool cache_locate(struct cache *cache, const char *repository, struct error *error);

// `name` may be empty, for the snapshot itself.
struct cache_path cache_snapshot_path(const struct cache *cache, const char *commit, const char *name);
struct cache_path cache_blob_path(const struct cache *cache, const char *etag, const char *suffix);
struct cache_path cache_tree_path(const struct cache *cache, const char *commit);

// A link whose blob is gone counts as absent.
bool cache_has_file(const struct cache *cache, const char *commit, const char *name);
bool cache_has_snapshot(const struct cache *cache, const char *commit);

// Marks, refs and trees only save requests, so failing to write one is no error.
bool cache_is_marked_absent(const struct cache *cache, const char *commit, const char *name);
void cache_mark_absent(const struct cache *cache, const char *commit, const char *name);
bool cache_read_ref(char commit[COMMIT_LENGTH + 1], const struct cache *cache, const char *revision);
void cache_write_ref(const struct cache *cache, const char *revision, const char *commit);
void cache_write_tree(const struct cache *cache, const char *commit, struct str text);

// Makes the folders for a blob and waits for the sole right to write it. Closing the descriptor gives that up.
bool cache_lock_blob(int *lock, const struct cache *cache, const char *etag, const char *name,
                     const struct reporter *reporter, struct error *error);

// Puts a finished blob into a snapshot, unless the snapshot has the file.
bool cache_link(const struct cache *cache, const char *commit, const char *name, const char *etag, struct error *error);

// Describes errno after a failed write to the cache, with the cure. Always false.
bool cache_write_failed(const char *path, struct error *error);

// The store in which huggingface_hub keeps one copy of a file that several repositories hold:
//
//   ROOT/blobs/.huggingface-shared-blobs   the layout's version
//   ROOT/blobs/HA/HASH                     the bytes; a repository's blobs/ETAG is then a link to this file
//   ROOT/blobs/HA/HASH.refs                the paths of those links from ROOT, one a line; some may be stale
//   ROOT/blobs/HA/HASH.lock                held while a link is added or the file is removed
//
// onepass adds nothing to the store. It reads through the links, and removes a file with its last link.
#pragma once

#include "checkpoint/hub/cache.h"

struct shared_blob {
    struct cache_path path;
    uint64_t size;
};

// Returns whether the repository's blob `etag` is a link to a file of the store.
bool shared_blob_find(struct shared_blob *blob, const struct cache *cache, const char *etag);

// Returns whether the file is known to have no link but the repository's own.
bool shared_blob_is_only_ours(const struct shared_blob *blob, const struct cache *cache, const char *etag);

// Removes the file if it is only ours. The caller removes the link.
bool shared_blob_release(const struct shared_blob *blob, const struct cache *cache, const char *etag,
                         struct error *error);

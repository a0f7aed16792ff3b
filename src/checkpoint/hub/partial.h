// The file in which a blob arrives. On some file systems (NFS without locks, Lustre) every process gets a blob's lock,
// so each download writes a file of its own, blobs/ETAG.HOST-RANDOM.incomplete, and renames it when it is whole. A
// download that fails leaves its bytes in blobs/ETAG.incomplete, which belongs to nobody.
#pragma once

#include "checkpoint/hub/cache.h"

struct partial {
    struct cache_path path;
    int descriptor;
};

// Makes this download's file, which starts with the bytes of the longest earlier one, unchecked.
bool partial_open(struct partial *partial, const struct cache *cache, const char *etag, struct error *error);

// Gives the file the blob's name, and removes the other partial files of the blob.
bool partial_publish(const struct partial *partial, const struct cache *cache, const char *etag, struct error *error);

// Closes the file. The bytes of an unpublished one are kept for the next download.
void partial_close(const struct partial *partial, const struct cache *cache, const char *etag);

#include "checkpoint/hub/shared_blobs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

enum { MAX_REFS_SIZE = 16 << 20, PREFIX_LENGTH = 2 };

// A path that does not fit is empty, and so names no file.
static struct cache_path joined(const char *start, const char *middle, struct str end) {
    struct cache_path path;
    if (snprintf(path.text, sizeof path.text, "%s%s%.*s", start, middle, (int)end.size, end.data) >= PATH_MAX) {
        path.text[0] = '\0';
    }
    return path;
}

static bool has_known_layout(const struct cache *cache) {
    const struct cache_path marker = joined(cache->root, "/blobs/", STR(".huggingface-shared-blobs"));
    struct arena arena = {0};
    struct error ignored;
    struct str version;
    const bool is_known = file_read(&version, marker.text, NAME_MAX, &arena, &ignored) && str_is(version, "1\n");
    arena_free(&arena);
    return is_known;
}

bool shared_blob_find(struct shared_blob *blob, const struct cache *cache, const char *etag) {
    const struct cache_path link = cache_blob_path(cache, etag, "");
    char target[PATH_MAX] = {0};
    const char *slash = readlink(link.text, target, sizeof target - 1) > 0 ? strrchr(target, '/') : NULL;
    if (!slash || !is_hex(str_of(slash + 1), SHA256_HEX_LENGTH)) {
        return false;
    }
    const struct cache_path folder = joined(cache->root, "/blobs/", (struct str){slash + 1, PREFIX_LENGTH});
    blob->path = joined(folder.text, "", str_of(slash));
    struct stat status;
    if (lstat(blob->path.text, &status) != 0 || !S_ISREG(status.st_mode)) {
        return false;
    }
    blob->size = (uint64_t)status.st_size;
    return file_is_same(link.text, blob->path.text) && has_known_layout(cache);
}

// A link that cannot be followed, as in another user's folder, may be in use.
static bool may_lead_to(const struct cache_path *link, const struct shared_blob *blob) {
    return access(link->text, F_OK) == 0 ? file_is_same(link->text, blob->path.text)
                                         : errno != ENOENT && errno != ENOTDIR;
}

bool shared_blob_is_only_ours(const struct shared_blob *blob, const struct cache *cache, const char *etag) {
    const struct cache_path own = cache_blob_path(cache, etag, "");
    const struct cache_path path = joined(blob->path.text, "", STR(".refs"));
    struct arena arena = {0};
    struct error ignored;
    struct str refs;
    bool is_ours = file_read(&refs, path.text, MAX_REFS_SIZE, &arena, &ignored);
    for (size_t at = 0; is_ours && at < refs.size;) {
        const struct str line = {refs.data + at, strcspn(refs.data + at, "\n")};
        const struct cache_path link = joined(cache->root, "/", line);
        is_ours = strcmp(link.text, own.text) == 0 || !may_lead_to(&link, blob);
        at += line.size + 1;
    }
    arena_free(&arena);
    return is_ours;
}

bool shared_blob_release(const struct shared_blob *blob, const struct cache *cache, const char *etag,
                         struct error *error) {
    const struct cache_path lock_path = joined(blob->path.text, "", STR(".lock"));
    const struct cache_path refs = joined(blob->path.text, "", STR(".refs"));
    const int lock = open(lock_path.text, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (lock < 0) {
        return FAIL(error, ERROR_FILE, "cannot lock %s: %s", lock_path.text, strerror(errno));
    }
    while (flock(lock, LOCK_EX) != 0 && errno == EINTR) {
    }
    const bool ok = !shared_blob_is_only_ours(blob, cache, etag) ||
                    (unlink(blob->path.text) == 0 && unlink(refs.text) == 0) ||
                    FAIL(error, ERROR_FILE, "cannot remove %s: %s", blob->path.text, strerror(errno));
    close(lock);
    return ok;
}

#include "checkpoint/hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/os.h"

enum { MAX_REF_SIZE = 256, SHARED_LOCK_MODE = 0664 };

_Static_assert(HUB_SETTING_SIZE + NAME_MAX + MAX_PATH_NAME_LENGTH + 256 < PATH_MAX, "every cache path must fit");

__attribute__((format(printf, 1, 2))) static struct cache_path format_path(const char *format, ...) {
    struct cache_path path;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}

bool cache_locate(struct cache *cache, const char *repository, struct error *error) {
    const int owner_length = (int)strcspn(repository, "/");
    const bool has_owner = repository[owner_length] == '/';
    snprintf(cache->repository, sizeof cache->repository, "models--%.*s%s%s", owner_length, repository,
             has_owner ? "--" : "", repository + owner_length + has_owner);
    return hub_cache_root(cache->root, error);
}

struct cache_path cache_snapshot_path(const struct cache *cache, const char *commit, const char *name) {
    return format_path("%s/%s/snapshots/%s%s%s", cache->root, cache->repository, commit, *name ? "/" : "", name);
}

struct cache_path cache_blob_path(const struct cache *cache, const char *etag, const char *suffix) {
    return format_path("%s/%s/blobs/%s%s", cache->root, cache->repository, etag, suffix);
}

struct cache_path cache_tree_path(const struct cache *cache, const char *commit) {
    return format_path("%s/%s/trees/%s.json", cache->root, cache->repository, commit);
}

static struct cache_path mark_path(const struct cache *cache, const char *commit, const char *name) {
    return format_path("%s/%s/.no_exist/%s/%s", cache->root, cache->repository, commit, name);
}

static struct cache_path ref_path(const struct cache *cache, const char *revision) {
    return format_path("%s/%s/refs/%s", cache->root, cache->repository, revision);
}

static bool has_type(const struct cache_path *path, mode_t type) {
    struct stat status;
    return stat(path->text, &status) == 0 && (status.st_mode & S_IFMT) == type;
}

// Sets errno on failure.
static bool make_parents(struct cache_path path) {
    for (char *slash = strchr(path.text + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (!has_type(&path, S_IFDIR) && mkdir(path.text, 0777) != 0 && errno != EEXIST) {
            return false;
        }
        *slash = '/';
    }
    return true;
}

bool cache_has_file(const struct cache *cache, const char *commit, const char *name) {
    const struct cache_path path = cache_snapshot_path(cache, commit, name);
    return has_type(&path, S_IFREG);
}

bool cache_has_snapshot(const struct cache *cache, const char *commit) {
    const struct cache_path path = cache_snapshot_path(cache, commit, "");
    return has_type(&path, S_IFDIR);
}

bool cache_is_marked_absent(const struct cache *cache, const char *commit, const char *name) {
    const struct cache_path path = mark_path(cache, commit, name);
    return has_type(&path, S_IFREG);
}

void cache_mark_absent(const struct cache *cache, const char *commit, const char *name) {
    const struct cache_path path = mark_path(cache, commit, name);
    const int descriptor = make_parents(path) ? open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666) : -1;
    if (descriptor >= 0) {
        close(descriptor);
    }
}

bool cache_read_ref(char commit[COMMIT_LENGTH + 1], const struct cache *cache, const char *revision) {
    const struct cache_path path = ref_path(cache, revision);
    struct arena arena = {0};
    struct error ignored;
    struct str text;
    const bool found =
        file_read(&text, path.text, MAX_REF_SIZE, &arena, &ignored) && is_hex(str_trim(text), COMMIT_LENGTH);
    if (found) {
        snprintf(commit, COMMIT_LENGTH + 1, "%.*s", COMMIT_LENGTH, str_trim(text).data);
    }
    arena_free(&arena);
    return found;
}

// Writes a file whole or not at all. The draft lies outside refs/, where every file is taken for a revision.
static void replace_file(const struct cache *cache, struct cache_path path, struct str text) {
    const struct cache_path draft = format_path("%s/%s/.draft-%ld.tmp", cache->root, cache->repository, os_thread_id());
    const int descriptor = make_parents(path) ? open(draft.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666) : -1;
    const bool is_written = descriptor >= 0 && write(descriptor, text.data, text.size) == (ssize_t)text.size;
    if (descriptor >= 0) {
        close(descriptor);
    }
    if (!is_written || rename(draft.text, path.text) != 0) {
        unlink(draft.text);
    }
}

void cache_write_ref(const struct cache *cache, const char *revision, const char *commit) {
    char recorded[COMMIT_LENGTH + 1];
    if (!cache_read_ref(recorded, cache, revision) || strcmp(recorded, commit) != 0) {
        replace_file(cache, ref_path(cache, revision), str_of(commit));
    }
}

void cache_write_tree(const struct cache *cache, const char *commit, struct str text) {
    replace_file(cache, cache_tree_path(cache, commit), text);
}

bool cache_write_failed(const char *path, struct error *error) {
    const int cause = errno;
    const bool is_full = cause == ENOSPC || cause == EDQUOT || cause == EFBIG;
    return FAIL(error, ERROR_FILE, "cannot write %s: %s; %s", path, strerror(cause),
                is_full ? "free some space and try again, or set HF_HOME to a folder on a larger disk"
                        : "set HF_HOME or HF_HUB_CACHE to a folder that you can write to");
}

// Locks are group-writable, and another user's can be taken read-only, so that a team can share a cache.
static int open_lock(const char *path) {
    const int descriptor = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, SHARED_LOCK_MODE);
    if (descriptor >= 0) {
        fchmod(descriptor, SHARED_LOCK_MODE);
        return descriptor;
    }
    return errno == EACCES && access(path, F_OK) == 0 ? open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC) : -1;
}

// On a file system without locks this returns at once, and each process downloads for itself.
static void wait_for_lock(int descriptor, const char *name, const struct reporter *reporter) {
    if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        report_note(reporter, "waiting for another process that is downloading %s", name);
        while (flock(descriptor, LOCK_EX) != 0 && errno == EINTR) {
        }
    }
}

bool cache_lock_blob(int *lock, const struct cache *cache, const char *etag, const char *name,
                     const struct reporter *reporter, struct error *error) {
    const struct cache_path path = format_path("%s/.locks/%s/%s.lock", cache->root, cache->repository, etag);
    if (!make_parents(cache_blob_path(cache, etag, "")) || !make_parents(path)) {
        const int cause = errno;
        const struct cache_path folder = format_path("%s/%s", cache->root, cache->repository);
        errno = cause;
        return cache_write_failed(folder.text, error);
    }
    for (;;) {
        *lock = open_lock(path.text);
        if (*lock < 0) {
            return cache_write_failed(path.text, error);
        }
        wait_for_lock(*lock, name, reporter);
        // Python's filelock may delete the file as it lets go, and a lock on a deleted file excludes nobody.
        struct stat held;
        struct stat named;
        if (fstat(*lock, &held) != 0 || (stat(path.text, &named) == 0 && named.st_ino == held.st_ino)) {
            return true;
        }
        close(*lock);
    }
}

// Follows a failed symlink(), and sets errno on failure. A link that another process has just made is left alone.
static bool replace_dead_link(const struct cache_path *link, const char *target) {
    return errno == EEXIST &&
           (has_type(link, S_IFREG) || (unlink(link->text) == 0 && symlink(target, link->text) == 0));
}

bool cache_link(const struct cache *cache, const char *commit, const char *name, const char *etag,
                struct error *error) {
    const struct cache_path link = cache_snapshot_path(cache, commit, name);
    if (has_type(&link, S_IFREG)) {
        return true;
    }
    if (!make_parents(link)) {
        return cache_write_failed(link.text, error);
    }
    struct bytes target = {0};
    for (const char *slash = strchr(name, '/'); slash; slash = strchr(slash + 1, '/')) {
        bytes_append(&target, STR("../"));
    }
    bytes_printf(&target, "../../blobs/%s", etag);
    bool ok = !target.failed || FAIL_MEMORY(error);
    if (ok) {
        if (symlink(target.data, link.text) != 0 && !replace_dead_link(&link, target.data)) {
            // Where there are no links (FAT, some network shares), the snapshot holds the file itself.
            const bool has_no_links = errno == EPERM || errno == ENOTSUP || errno == ENOSYS;
            const struct cache_path blob = cache_blob_path(cache, etag, "");
            ok = (has_no_links && rename(blob.text, link.text) == 0) || cache_write_failed(link.text, error);
        }
    }
    bytes_free(&target);
    return ok;
}

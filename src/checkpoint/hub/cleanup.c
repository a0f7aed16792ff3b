#include "checkpoint/hub/cleanup.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checkpoint/hub/shared_blobs.h"

#define MODEL_PREFIX "models--"

static int is_model_folder(const struct dirent *entry) {
    return str_starts_with(str_of(entry->d_name), MODEL_PREFIX);
}

bool cleanup_list(const char ***repositories, size_t *count, struct arena *arena, struct error *error) {
    char root[HUB_SETTING_SIZE];
    *count = 0;
    if (!hub_cache_root(root, error)) {
        return false;
    }
    struct dirent **entries;
    const int found = scandir(root, &entries, is_model_folder, alphasort);
    if (found < 0) {
        return errno == ENOENT || FAIL(error, ERROR_FILE, "cannot list %s: %s", root, strerror(errno));
    }
    *repositories = ARENA_NEW(arena, const char *, (size_t)found);
    bool ok = *repositories != NULL;
    for (int i = 0; i < found; i++) {
        const char *name = entries[i]->d_name + strlen(MODEL_PREFIX);
        const char *dashes = strstr(name, "--");
        const char *id = dashes ? arena_printf(arena, "%.*s/%s", (int)(dashes - name), name, dashes + 2)
                                : arena_copy(arena, str_of(name));
        ok = ok && id;
        if (ok && is_repository_id(str_of(id))) {
            (*repositories)[(*count)++] = id;
        }
        free(entries[i]);
    }
    free(entries);
    return ok || FAIL_MEMORY(error);
}

struct cleanup {
    struct cache_selection part;
    struct cache cache;
    char folder[PATH_MAX]; // the repository's
    char kept_commits[CLEANUP_MAX_KEPT][COMMIT_LENGTH + 1];
    bool removes;
    void *kept_blobs; // sets of blob names: those that kept files link to, and those that selected files do
    void *own_blobs;
    bool keeps_any;
    bool owns_any;
    struct cache_usage usage;
};

static int compare_names(const void *a, const void *b) {
    return strcmp(a, b);
}

static bool is_inside(const char *path, const char *folder) {
    return str_starts_with(str_of(path), folder) && path[strlen(folder)] == '/';
}

// Returns an entry's path after snapshots/COMMIT/, or NULL if the entry is elsewhere.
static const char *snapshot_name(const struct cleanup *cleanup, const FTSENT *entry) {
    const char *inner = entry->fts_path + strlen(cleanup->folder);
    const char *slash = is_inside(inner, "/snapshots") ? strchr(inner + strlen("/snapshots/"), '/') : NULL;
    return slash ? slash + 1 : NULL;
}

// The entry must lie in a snapshot.
static bool is_in_part(const struct cleanup *cleanup, const FTSENT *entry) {
    const struct cache_selection *part = &cleanup->part;
    const char *name = snapshot_name(cleanup, entry);
    bool is_in = !part->folder || is_inside(name, part->folder);
    for (size_t i = 0; part->kept_folders[i]; i++) {
        is_in &= !is_inside(name, part->kept_folders[i]);
    }
    for (size_t i = 0; part->kept_revisions[i]; i++) {
        is_in &=
            !is_inside(entry->fts_path + strlen(cleanup->folder) + strlen("/snapshots/"), cleanup->kept_commits[i]);
    }
    return is_in;
}

static bool note_link(struct cleanup *cleanup, const FTSENT *entry, struct error *error) {
    const char *name = snapshot_name(cleanup, entry);
    if (!name || entry->fts_info == FTS_DP) {
        return true;
    }
    const bool is_own = is_in_part(cleanup, entry);
    cleanup->keeps_any |= !is_own;
    cleanup->owns_any |= is_own;
    char target[PATH_MAX] = {0};
    if (readlink(entry->fts_path, target, sizeof target - 1) < 0 || !strrchr(target, '/')) {
        return true;
    }
    char *blob = strdup(strrchr(target, '/') + 1);
    char **node = blob ? tsearch(blob, is_own ? &cleanup->own_blobs : &cleanup->kept_blobs, compare_names) : NULL;
    if (!node || *node != blob) {
        free(blob);
    }
    return node || FAIL_MEMORY(error);
}

// Counts or removes the bytes behind a blob that is a link into the shared store.
static bool clear_shared_blob(struct cleanup *cleanup, const FTSENT *entry, struct error *error) {
    const struct cache *cache = &cleanup->cache;
    const char *etag = entry->fts_name;
    struct shared_blob blob;
    if (!is_inside(entry->fts_path + strlen(cleanup->folder), "/blobs") || !shared_blob_find(&blob, cache, etag)) {
        return true;
    }
    cleanup->usage.bytes += blob.size;
    cleanup->usage.shared_bytes += shared_blob_is_only_ours(&blob, cache, etag) ? 0 : blob.size;
    return !cleanup->removes || shared_blob_release(&blob, cache, etag, error);
}

static bool clear_entry(struct cleanup *cleanup, const FTSENT *entry, struct error *error) {
    if (entry->fts_info == FTS_DP) {
        if (cleanup->removes) {
            rmdir(entry->fts_path); // if it is empty
        }
        return true;
    }
    const char *name = snapshot_name(cleanup, entry);
    const bool is_only_own = tfind(entry->fts_name, &cleanup->own_blobs, compare_names) &&
                             !tfind(entry->fts_name, &cleanup->kept_blobs, compare_names);
    // With nothing to keep, the refs and the unfinished downloads go too.
    const bool takes_all = !cleanup->keeps_any && (cleanup->owns_any || !cleanup->part.folder);
    if (!takes_all && !(name ? is_in_part(cleanup, entry) : is_only_own)) {
        return true;
    }
    cleanup->usage.bytes += entry->fts_info == FTS_F ? (uint64_t)entry->fts_statp->st_size : 0;
    if (!clear_shared_blob(cleanup, entry, error)) {
        return false;
    }
    return !cleanup->removes || unlink(entry->fts_path) == 0 ||
           FAIL(error, ERROR_FILE, "cannot remove %s: %s", entry->fts_path, strerror(errno));
}

// Other programs take a ref without its snapshot for damage.
static bool drop_stale_ref(struct cleanup *cleanup, const FTSENT *entry, struct error *error) {
    const char *inner = entry->fts_path + strlen(cleanup->folder);
    char commit[COMMIT_LENGTH + 1];
    const bool is_stale = is_inside(inner, "/refs") &&
                          cache_read_ref(commit, &cleanup->cache, inner + strlen("/refs/")) &&
                          !cache_has_snapshot(&cleanup->cache, commit);
    return !is_stale || unlink(entry->fts_path) == 0 ||
           FAIL(error, ERROR_FILE, "cannot remove %s: %s", entry->fts_path, strerror(errno));
}

static bool refuse_if_locked(struct cleanup *cleanup, const FTSENT *entry, struct error *error) {
    const int lock = entry->fts_info == FTS_F ? open(entry->fts_path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC) : -1;
    const bool is_held = lock >= 0 && flock(lock, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (lock >= 0) {
        close(lock);
    }
    return !is_held || FAIL(error, ERROR_FILE, "another process is downloading %s", cleanup->part.repository);
}

// Visits each folder after its contents. No link is followed, except `folder` itself.
static bool visit_all(struct cleanup *cleanup, char *folder,
                      bool (*visit)(struct cleanup *, const FTSENT *, struct error *), struct error *error) {
    if (access(folder, F_OK) != 0) {
        return true;
    }
    FTS *walk = fts_open((char *[]){folder, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    bool ok = walk || FAIL_MEMORY(error);
    for (const FTSENT *entry; ok && (entry = fts_read(walk));) {
        if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR || entry->fts_info == FTS_NS) {
            ok = FAIL(error, ERROR_FILE, "cannot read %s: %s", entry->fts_path, strerror(entry->fts_errno));
        } else if (entry->fts_info != FTS_D) {
            ok = visit(cleanup, entry, error);
        }
    }
    if (walk) {
        fts_close(walk);
    }
    return ok;
}

static bool clear(struct cleanup *cleanup, struct error *error) {
    const struct cache *cache = &cleanup->cache;
    if (!cache_locate(&cleanup->cache, cleanup->part.repository, error)) {
        return false;
    }
    for (size_t i = 0; cleanup->part.kept_revisions[i]; i++) {
        if (!cache_read_ref(cleanup->kept_commits[i], cache, cleanup->part.kept_revisions[i])) {
            snprintf(cleanup->kept_commits[i], COMMIT_LENGTH + 1, "%s", cleanup->part.kept_revisions[i]);
        }
    }
    char locks[PATH_MAX];
    snprintf(locks, sizeof locks, "%s/.locks/%s", cache->root, cache->repository);
    snprintf(cleanup->folder, sizeof cleanup->folder, "%s/%s", cache->root, cache->repository);
    const bool ok = (!cleanup->removes || visit_all(cleanup, locks, refuse_if_locked, error)) &&
                    visit_all(cleanup, cleanup->folder, note_link, error) &&
                    visit_all(cleanup, cleanup->folder, clear_entry, error) &&
                    (!cleanup->removes || visit_all(cleanup, cleanup->folder, drop_stale_ref, error));
    tdestroy(cleanup->kept_blobs, free);
    tdestroy(cleanup->own_blobs, free);
    return ok;
}

bool cleanup_measure(struct cache_usage *usage, struct cache_selection part, struct error *error) {
    struct cleanup cleanup = {.part = part};
    const bool ok = clear(&cleanup, error);
    *usage = cleanup.usage;
    return ok;
}

bool cleanup_remove(struct cache_selection part, struct error *error) {
    return clear(&(struct cleanup){.part = part, .removes = true}, error);
}

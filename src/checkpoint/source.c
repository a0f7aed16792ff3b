#include "checkpoint/source.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/arena.h"
#include "checkpoint/hub/hub.h"
#include "checkpoint/names.h"

struct source {
    struct arena arena;
    const char *folder; // one of these two is set
    struct hub *hub;
    struct file_list used; // the paths that source_file has returned
};

struct source *source_open_folder(const char *path, struct error *error) {
    struct stat status;
    if (stat(path, &status) != 0) {
        error_set(error, ERROR_FILE, "%s: %s", path, strerror(errno));
        return NULL;
    }
    if (!S_ISDIR(status.st_mode)) {
        error_set(error, ERROR_FILE, "%s is not a folder; name the folder that holds the model's files", path);
        return NULL;
    }
    struct str trimmed = str_of(path);
    while (trimmed.size > 1 && path[trimmed.size - 1] == '/') {
        trimmed.size--;
    }
    struct source *source = calloc(1, sizeof *source);
    if (source) {
        source->folder = arena_copy(&source->arena, trimmed);
    }
    if (!source || !source->folder) {
        source_close(source);
        error_set(error, ERROR_MEMORY, "out of memory");
        return NULL;
    }
    return source;
}

struct source *source_open_hub(const char *repository, const char *revision, const char *subfolder,
                               struct reporter reporter, struct error *error) {
    struct source *source = calloc(1, sizeof *source);
    if (!source) {
        error_set(error, ERROR_MEMORY, "out of memory");
        return NULL;
    }
    source->hub = hub_open(repository, revision, subfolder, reporter, error);
    if (!source->hub) {
        source_close(source);
        return NULL;
    }
    return source;
}

struct source *source_open_inside(const struct source *source, const char *folder, struct error *error) {
    struct source *inner = calloc(1, sizeof *inner);
    if (inner && source->hub) {
        inner->hub = hub_open_inside(source->hub, folder, error);
    } else if (!inner || !(inner->folder = arena_printf(&inner->arena, "%s%s%s", source->folder, folder ? "/" : "",
                                                        folder ? folder : ""))) {
        error_set(error, ERROR_MEMORY, "out of memory");
    }
    if (inner && !inner->hub && !inner->folder) {
        source_close(inner);
        return NULL;
    }
    return inner;
}

void source_close(struct source *source) {
    if (source) {
        hub_close(source->hub);
        file_list_free(&source->used);
        arena_free(&source->arena);
        free(source);
    }
}

static bool check_name(const char *name, struct error *error) {
    return is_inner_path(str_of(name)) ||
           FAIL(error, ERROR_FILE, "\"%s\" does not name a file inside the model's folder", shown_name(name));
}

// Only plain absence counts: a broken link or a closed folder is reported, with its cause, when the file is read.
static bool folder_has(const struct source *source, const char *name) {
    char path[PATH_MAX];
    struct stat status;
    return snprintf(path, sizeof path, "%s/%s", source->folder, name) >= PATH_MAX || lstat(path, &status) == 0 ||
           (errno != ENOENT && errno != ENOTDIR);
}

bool source_has(bool *exists, struct source *source, const char *name, struct error *error) {
    *exists = false;
    if (!check_name(name, error)) {
        return false;
    }
    if (source->hub) {
        return hub_has(exists, source->hub, name, error);
    }
    *exists = folder_has(source, name);
    return true;
}

bool source_has_locally(struct source *source, const char *name) {
    return is_inner_path(str_of(name)) && (source->hub ? hub_has_locally(source->hub, name) : folder_has(source, name));
}

bool source_is_cache_only(const struct source *source) {
    return source->hub && hub_is_cache_only(source->hub);
}

bool source_list(struct file_list *list, struct source *source, bool is_recursive, struct error *error) {
    const bool ok = source->hub ? hub_list(list, source->hub, error)
                                : file_list_add_folder(list, source->folder, is_recursive, error);
    file_list_sort(list);
    return ok;
}

const char *source_file(struct source *source, const char *name, struct error *error) {
    if (!check_name(name, error) || (source->hub && !hub_fetch(source->hub, name, error))) {
        return NULL;
    }
    if (!source->hub && !folder_has(source, name)) {
        error_set(error, ERROR_FILE, "%s/%s is missing; copy all of the model's files into the folder", source->folder,
                  name);
        return NULL;
    }
    const char *path = arena_printf(&source->arena, "%s/%s", source_folder(source), name);
    if (!path) {
        error_set(error, ERROR_MEMORY, "out of memory");
    }
    return path && file_list_add(&source->used, str_of(path), error) ? path : NULL;
}

bool source_list_used(struct file_list *paths, const struct source *source, struct error *error) {
    bool ok = true;
    for (size_t i = 0; ok && source && i < source->used.count; i++) {
        ok = file_list_add(paths, str_of(source->used.names[i]), error);
    }
    return ok;
}

const char *source_commit(const struct source *source) {
    return source->hub ? hub_commit(source->hub) : NULL;
}

const char *source_folder(const struct source *source) {
    return source->hub ? hub_folder(source->hub) : source->folder;
}

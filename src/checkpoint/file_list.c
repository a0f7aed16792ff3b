#include "checkpoint/file_list.h"

#include <errno.h>
#include <fts.h>
#include <stdlib.h>

#include "checkpoint/names.h"

static bool refuse_count(struct error *error) {
    return FAIL(error, ERROR_FILE, "it holds over %d files", FILE_LIST_MAX_FILES);
}

bool file_list_add(struct file_list *list, struct str name, struct error *error) {
    if (list->count == FILE_LIST_MAX_FILES) {
        return refuse_count(error);
    }
    if (list->count == list->capacity) {
        const size_t capacity = 2 * list->capacity + 32;
        const char **names = realloc(list->names, capacity * sizeof *names);
        if (!names) {
            return FAIL_MEMORY(error);
        }
        list->names = names;
        list->capacity = capacity;
    }
    const char *copy = arena_copy(&list->arena, name);
    if (!copy) {
        return FAIL_MEMORY(error);
    }
    list->names[list->count++] = copy;
    return true;
}

// A model at the root of a volume has the file system's own folder beside it, which only root may read.
static bool is_hidden(const FTSENT *entry) {
    return entry->fts_name[0] == '.' || strcmp(entry->fts_name, "lost+found") == 0;
}

bool file_list_add_folder(struct file_list *list, const char *folder, bool is_recursive, struct error *error) {
    FTS *walk = fts_open((char *[]){(char *)folder, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (!walk) {
        return FAIL(error, ERROR_FILE, "cannot read %s: %s", folder, strerror(errno));
    }
    bool ok = true;
    size_t folder_count = 0;
    for (FTSENT *entry; ok && (entry = fts_read(walk));) {
        const int kind = entry->fts_info;
        if (entry->fts_level > FTS_ROOTLEVEL && (is_hidden(entry) || (kind == FTS_D && !is_recursive))) {
            fts_set(walk, entry, FTS_SKIP);
        } else if (kind == FTS_DNR || kind == FTS_ERR || (kind == FTS_NS && entry->fts_level == FTS_ROOTLEVEL)) {
            ok = FAIL(error, ERROR_FILE, "cannot read %s: %s", shown_name(entry->fts_path), strerror(entry->fts_errno));
        } else if (kind == FTS_D) {
            ok = ++folder_count <= FILE_LIST_MAX_FILES || refuse_count(error);
        } else if (kind != FTS_DP && kind != FTS_DC && entry->fts_level > FTS_ROOTLEVEL) {
            const char *name = entry->fts_path + strlen(folder);
            ok = file_list_add(list, str_of(name + (*name == '/')), error);
        }
    }
    fts_close(walk);
    return ok;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void file_list_sort(struct file_list *list) {
    if (list->count > 0) {
        qsort(list->names, list->count, sizeof *list->names, compare_names);
    }
}

bool file_list_has(const struct file_list *list, const char *name) {
    return list->count > 0 && bsearch(&name, list->names, list->count, sizeof *list->names, compare_names);
}

void file_list_free(struct file_list *list) {
    arena_free(&list->arena);
    free(list->names);
    *list = (struct file_list){0};
}

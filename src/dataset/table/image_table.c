#include "dataset/table/image_table.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/numbers.h"
#include "base/utf8.h"

enum { MAX_DEPTH = 32 };

struct scan {
    struct image_table *table;
    const char *root;
    struct sha256 hash;
    size_t others; // files that are not images
};

static bool is_image_name(const char *name) {
    static const char *const suffixes[] = {".png", ".jpg", ".jpeg", ".jfif", ".webp", NULL};
    const char *suffix = strrchr(name, '.');
    return suffix && str_is_among_any_case(str_of(suffix), suffixes);
}

// Hidden files include the "._" files that macOS leaves beside images.
static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

static int compare_entries(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

static bool add_image(struct scan *scan, const char *inner, const struct stat *status, struct error *error) {
    const int64_t facts[] = {status->st_size, status->st_mtime};
    sha256_add(&scan->hash, (struct str){inner, strlen(inner) + 1});
    sha256_add(&scan->hash, (struct str){(const char *)facts, sizeof facts});
    const char *copy = arena_copy(&scan->table->arena, str_of(inner));
    bytes_append(&scan->table->paths, (struct str){(const char *)&copy, sizeof copy});
    scan->table->count++;
    return (copy && !scan->table->paths.failed) || FAIL_MEMORY(error);
}

// Links to files are followed, and links to folders are not.
static bool scan_folder(struct scan *scan, const char *path, size_t depth, struct error *error) {
    if (depth > MAX_DEPTH) {
        return FAIL(error, ERROR_USAGE, "its folders nest more than %d deep", MAX_DEPTH);
    }
    struct dirent **entries;
    const int count = scandir(path, &entries, is_visible, compare_entries);
    if (count < 0) {
        return FAIL(error, ERROR_FILE, "cannot list %s: %s", path, strerror(errno));
    }
    struct bytes child = {0};
    bool ok = true;
    for (int i = 0; i < count; i++) {
        bytes_clear(&child);
        bytes_printf(&child, "%s/%s", path, entries[i]->d_name);
        ok = ok && (!child.failed || FAIL_MEMORY(error));
        struct stat status = {0};
        if (ok && lstat(child.data, &status) == 0 && S_ISDIR(status.st_mode)) {
            ok = scan_folder(scan, child.data, depth + 1, error);
        } else if (ok && is_image_name(entries[i]->d_name)) {
            ok = add_image(scan, child.data + strlen(scan->root) + 1, &status, error);
        } else {
            scan->others++;
        }
        free(entries[i]);
    }
    free(entries);
    bytes_free(&child);
    return ok;
}

bool image_table_open(struct image_table *table, char digest[SHA256_TEXT_SIZE], const char *path,
                      const struct reporter *reporter, struct error *error) {
    struct scan scan = {.table = table, .root = path};
    const bool ok = columns_add(table->columns, STR("file"), false, error) &&
                    columns_add(table->columns, STR("folder"), false, error) && scan_folder(&scan, path, 0, error) &&
                    sha256_peek(digest, &scan.hash, error) &&
                    (table->count || FAIL(error, ERROR_USAGE, "the folder has no .png, .jpg or .webp file"));
    sha256_free(&scan.hash);
    if (ok && scan.others) {
        report_note(reporter, "%s: left out %zu files that are not .png, .jpg or .webp", path, scan.others);
    }
    return ok;
}

// Copies the text with U+FFFD for each byte that is not UTF-8. The copy has no data when out of memory.
static struct str mend_utf8(struct str text, struct arena *arena) {
    struct bytes mended = {0};
    for (size_t at = 0; at < text.size;) {
        uint32_t code_point;
        const size_t length = utf8_decode(&code_point, text.data + at, text.size - at);
        bytes_append(&mended, length ? (struct str){text.data + at, length} : STR("\xEF\xBF\xBD"));
        at += max_size(length, 1);
    }
    return bytes_move_to_arena(&mended, arena);
}

bool image_table_next(struct record *record, const struct image_table *table, struct arena *arena,
                      struct error *error) {
    if (record->number > table->count) {
        return true;
    }
    const char *path = ((const char **)table->paths.data)[record->number - 1];
    const struct str file = mend_utf8(str_of(path), arena);
    if (!file.data) {
        return FAIL_MEMORY(error);
    }
    const char *slash = memrchr(file.data, '/', file.size);
    const struct str cells[] = {file, {file.data, slash ? (size_t)(slash - file.data) : 0}};
    record->line = record->number;
    record->fault = str_is(file, path) ? NULL : "its name is not UTF-8";
    return record_of_cells(record, table->columns, cells, COUNT_OF(cells), arena, error);
}

void image_table_close(struct image_table *table) {
    bytes_free(&table->paths);
    arena_free(&table->arena);
}

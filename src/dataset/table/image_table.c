// A folder of images as a table, with the columns "file" and "folder", in the order of their paths.
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/numbers.h"
#include "base/utf8.h"
#include "cli/cli.h"
#include "dataset/table/table.h"

enum { MAX_DEPTH = 32 };

struct walk {
    struct table *table;
    struct sha256 hash;
    size_t others; // files that are not images
};

static bool is_image_name(const char *name) {
    static const char *const suffixes[] = {".png", ".jpg", ".jpeg", ".jfif", ".webp"};
    const char *suffix = strrchr(name, '.');
    bool found = false;
    for (size_t i = 0; suffix && i < COUNT_OF(suffixes); i++) {
        found |= str_is_any_case(str_of(suffix), suffixes[i]);
    }
    return found;
}

// Hidden files include the "._" twins that macOS leaves.
static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

static int compare_entries(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

static bool add_image(struct walk *walk, const char *inner, const struct stat *status, struct error *error) {
    const int64_t facts[] = {status->st_size, status->st_mtime};
    sha256_add(&walk->hash, (struct str){inner, strlen(inner) + 1});
    sha256_add(&walk->hash, (struct str){(const char *)facts, sizeof facts});
    const char *copy = arena_copy(&walk->table->arena, str_of(inner));
    bytes_append(&walk->table->images, (struct str){(const char *)&copy, sizeof copy});
    walk->table->row_count++;
    return (copy && !walk->table->images.failed) || FAIL_MEMORY(error);
}

// Links to files are followed, and links to folders are not.
static bool walk_folder(struct walk *walk, const char *path, size_t depth, struct error *error) {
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
            ok = walk_folder(walk, child.data, depth + 1, error);
        } else if (ok && is_image_name(entries[i]->d_name)) {
            ok = add_image(walk, child.data + strlen(walk->table->path) + 1, &status, error);
        } else {
            walk->others++;
        }
        free(entries[i]);
    }
    free(entries);
    bytes_free(&child);
    return ok;
}

bool image_table_open(struct table *table, struct error *error) {
    table->kind = TABLE_IMAGES;
    struct walk walk = {.table = table};
    const bool ok = table_add_column(table, STR("file"), error) && table_add_column(table, STR("folder"), error) &&
                    walk_folder(&walk, table->path, 0, error) && sha256_peek(table->digest, &walk.hash, error) &&
                    (table->row_count || FAIL(error, ERROR_USAGE, "the folder has no .png, .jpg or .webp file"));
    sha256_free(&walk.hash);
    if (ok && walk.others) {
        say("%s: left out %zu files that are not .png, .jpg or .webp", table->path, walk.others);
    }
    return ok;
}

// A copy with U+FFFD for each byte that is not UTF-8, or the text itself if there is none. No data if memory is out.
static struct str mend_utf8(struct str text, struct arena *arena) {
    struct bytes mended = {0};
    size_t copied = 0;
    for (size_t at = 0; at < text.size;) {
        uint32_t code_point;
        const size_t length = utf8_decode(&code_point, text.data + at, text.size - at);
        if (length == 0) {
            bytes_append(&mended, (struct str){text.data + copied, at - copied});
            bytes_append(&mended, STR("\xEF\xBF\xBD"));
            copied = at + 1;
        }
        at += max_size(length, 1);
    }
    if (copied == 0) {
        return text;
    }
    bytes_append(&mended, (struct str){text.data + copied, text.size - copied});
    return bytes_move_to_arena(&mended, arena);
}

bool image_table_next(struct row *row, struct table *table, struct arena *arena, struct error *error) {
    if (row->number > table->row_count) {
        return true;
    }
    const char *path = ((const char **)table->images.data)[row->number - 1];
    const struct str file = mend_utf8(str_of(path), arena);
    if (!file.data) {
        return FAIL_MEMORY(error);
    }
    const char *slash = memrchr(file.data, '/', file.size);
    const struct str cells[] = {file, {file.data, slash ? (size_t)(slash - file.data) : 0}};
    row->line = row->number;
    row->fault = file.data == path ? NULL : "its name is not UTF-8";
    return row_of_cells(row, table, cells, COUNT_OF(cells), arena, error);
}

// The names of a model's files, and how to gather them from a folder.
#pragma once

#include "base/arena.h"
#include "base/error.h"

enum { FILE_LIST_MAX_FILES = 100000 };

// A zeroed list is an empty one. Each name is relative, has '/' between folders, and may be unprintable.
struct file_list {
    struct arena arena;
    const char **names;
    size_t count;
    size_t capacity;
};

// Fails past FILE_LIST_MAX_FILES.
bool file_list_add(struct file_list *list, struct str name, struct error *error);

// Adds the files in a folder and, if `is_recursive`, in the folders below it. Links are followed, and hidden files and
// folders are left out. After a failure the list holds those that were found.
bool file_list_add_folder(struct file_list *list, const char *folder, bool is_recursive, struct error *error);

void file_list_sort(struct file_list *list);

// Searches a sorted list.
bool file_list_has(const struct file_list *list, const char *name);

void file_list_free(struct file_list *list);

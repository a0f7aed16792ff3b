// Reads a folder of images as a table, with the columns "file" and "folder", in the order of the paths.
#pragma once

#include "base/bytes.h"
#include "base/reporter.h"
#include "checkpoint/sha256.h"
#include "dataset/table/record.h"

struct image_table {
    struct columns *columns; // set by the caller
    struct bytes paths;      // an array of relative paths
    size_t count;
    struct arena arena;
};

// The digest covers the images' names, sizes and times.
bool image_table_open(struct image_table *table, char digest[SHA256_TEXT_SIZE], const char *path,
                      const struct reporter *reporter, struct error *error);

// Fills in the record whose `number` is set.
bool image_table_next(struct record *record, const struct image_table *table, struct arena *arena, struct error *error);

void image_table_close(struct image_table *table);

// Prints and reads the two files of a trained model. The config names the base model and holds the questions. It also
// holds the hash of the other file, the head's tensors, so that files of two trainings are never used together.
#pragma once

#include "base/bytes.h"
#include "models/common/family.h"
#include "models/trained/head.h"

#define TRAINED_CONFIG "trained.json"
#define TRAINED_TENSORS "trained.safetensors"

struct trained_folder {
    const char *base;     // a hub id, or a folder's path. Reading opens the base instead of setting this and the next
    const char *revision; // NULL for a folder
    size_t max_len;       // of a window; 0 for the base's own
    double precision;     // that the thresholds were chosen for
    struct training_record record;
    struct trained_head head;
};

// Fills two empty buffers with the files.
bool trained_folder_print(struct bytes *config, struct bytes *tensors, const struct trained_folder *folder,
                          struct error *error);

// Reads both files, and opens the base as layout->base. The questions are not validated.
bool trained_folder_read(struct trained_folder *folder, struct layout *layout, struct origin origin,
                         struct settings *settings);

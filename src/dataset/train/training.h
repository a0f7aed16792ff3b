// Trains a model on a labelled file. The dataset runner has an encoder embed each record once. Every question is then
// learned from those embeddings, and its held-out answers become the results of an evaluation.
#pragma once

#include "dataset/eval/results.h"
#include "dataset/train/features.h"
#include "models/trained/folder.h"

#define DEFAULT_ENCODER "minilm"
enum { TRAINING_MAX_RECORDS = 2000000 };

struct training {
    // The caller sets these, and the runner and the precision of the results.
    struct results *results;
    const char *path; // of the model's folder
    bool overwrites;

    const char *config_path;
    const char *tensors_path;
    struct features features;
    uint8_t *labels; // [result][record_count] the option of each embedded record, or NO_LABEL
    struct trained_folder folder;
};

// Reads or makes the questions, opens the table, and checks that the model can be saved. Each label is COLUMN or
// ID=COLUMN. `report_path` is a further output, or NULL.
bool training_open(struct training *training, const char *const *labels, size_t count, const char *report_path,
                   struct error *error);

// Loads the encoder, trains, measures and saves.
bool training_run(struct training *training, struct error *error);

void training_free(struct training *training);

// A calibration file: a temperature and a bias for each option of some questions (docs/eval.md). A fit belongs to the
// network that gave the probabilities, so the file of a model that routes among several has fits for each of them.
// Version 1 lacks "other_networks", "unlabelled" and fits that are null.
#pragma once

#include "runtime/registry.h"
#include "json/json.h"

#define CALIBRATION_FORMAT "onepass-calibration"
enum { CALIBRATION_VERSION = 2, CALIBRATION_MAX_FILE_SIZE = 64 << 20 };

// An unlabelled option keeps its probability. The others share the rest as softmax(log(p) / temperature + biases).
struct adjustment {
    double temperature;
    double biases[QUESTION_MAX_OPTIONS];
    bool is_unlabelled[QUESTION_MAX_OPTIONS]; // no row that was fitted on had this label
};

struct network_fits {
    struct model_identity model;
    const struct adjustment **adjustments; // one for each of the file's questions; NULL where there is no fit
};

struct calibration {
    const char *path;
    const struct question *questions;
    size_t question_count;
    struct network_fits networks[MAX_VARIANTS];
    size_t network_count;
};

bool calibration_read(struct calibration *calibration, const char *path, struct arena *arena, struct error *error);

enum option_order { OPTIONS_IN_SAME_ORDER, OPTIONS_IN_ANY_ORDER };

// False unless `fits`, one of the file's networks, has a fit of this very question, under any id. Otherwise gives that
// fit, with its options in the order of `question`.
bool calibration_find(struct adjustment *adjustment, const struct calibration *calibration,
                      const struct network_fits *fits, const struct question *question, enum option_order order);

// Bounded below, where a printed probability of yes no longer tells the probability of no.
double calibration_logit(double probability);

// In place.
void adjustment_apply(double *probabilities, size_t count, const struct adjustment *adjustment);

// ---- The files of a session

enum { MAX_CALIBRATIONS = 64 };

// A zeroed one has no file.
struct calibrations {
    struct arena arena;
    struct calibration files[MAX_CALIBRATIONS];
    size_t count;
    // These two are by served model and variant.
    char fingerprints[MAX_MODELS][MAX_VARIANTS][SHA256_TEXT_SIZE];
    const struct network_fits *fits[MAX_MODELS][MAX_VARIANTS][MAX_CALIBRATIONS]; // in each file; or NULL
    bool has_file[MAX_MODELS];
};

bool calibrations_read(struct calibrations *calibrations, const onepass_options *options, struct error *error);

// While the weights are open. Refuses a file that is for none of the networks, and two fits of one question. Notes a
// variant that a model's file has no fit for.
bool calibrations_assign(struct calibrations *calibrations, const struct registry *registry, struct reporter reporter,
                         struct error *error);

// Adjusts the answers to the questions that have a fit for the variant that gave them, and marks every answer if the
// model has any file. `served` is the model's index in the lineup.
void calibrations_apply(struct answers *answers, const struct calibrations *calibrations, size_t served, size_t variant,
                        const struct request *request);

void calibrations_free(struct calibrations *calibrations);

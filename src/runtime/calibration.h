// Reads calibration files and applies them to answers. A file holds fits for some questions: a temperature, and a bias
// for each option. A fit belongs to the network that gave the probabilities, so the file of a model with several
// networks has fits for each. Version 1 of the format lacks "other_networks", "unlabelled" and null fits.
#pragma once

#include "runtime/registry.h"
#include "json/json.h"

#define CALIBRATION_FORMAT "onepass-calibration"
enum { CALIBRATION_VERSION = 2, CALIBRATION_MAX_FILE_SIZE = 64 << 20 };

// An unlabelled option keeps its probability. The others share the rest as softmax(log(p) / temperature + biases).
struct adjustment {
    double temperature;
    double biases[QUESTION_MAX_OPTIONS];
    bool is_unlabelled[QUESTION_MAX_OPTIONS]; // no record in the fitting data had this label
};

struct network_fits {
    struct model_identity model;
    const struct adjustment **adjustments; // one for each of the file's questions; NULL where there is no fit
};

struct calibration {
    const char *path;
    struct str text; // the whole file
    const struct question *questions;
    size_t question_count;
    struct network_fits networks[MAX_VARIANTS];
    size_t network_count;
};

bool calibration_read(struct calibration *calibration, const char *path, struct arena *arena, struct error *error);

enum option_order { OPTIONS_IN_SAME_ORDER, OPTIONS_IN_ANY_ORDER };

// Returns whether `fits`, one of the file's networks, has a fit of this question under any id. If so, copies the fit to
// `adjustment`, with the options in the order of `question`.
bool calibration_find(struct adjustment *adjustment, const struct calibration *calibration,
                      const struct network_fits *fits, const struct question *question, enum option_order order);

// Returns log(probability), bounded below where a printed probability of yes no longer tells that of no.
double calibration_logit(double probability);

void adjustment_apply(double *probabilities, size_t count, const struct adjustment *adjustment);

// ---- The files of a session

enum { MAX_CALIBRATIONS = 64 };

// A zeroed struct holds no file.
struct calibrations {
    struct arena arena;
    struct calibration files[MAX_CALIBRATIONS];
    size_t count;
    // The arrays are indexed by served model, then by variant, then by file.
    const struct network_fits *fits[MAX_MODELS][MAX_VARIANTS][MAX_CALIBRATIONS]; // NULL where the file has none
    bool has_file[MAX_MODELS];
};

bool calibrations_read(struct calibrations *calibrations, const onepass_options *options, struct error *error);

// Matches the files to the networks, which must be identified. Refuses a file that matches no network, and two fits
// of one question. Reports each variant that its model's files have no fit for.
bool calibrations_assign(struct calibrations *calibrations, const struct registry *registry, struct reporter reporter,
                         struct error *error);

// Adjusts each answer that has a fit for the variant that gave it. `served` is the model's index in the registry.
void calibrations_apply(struct answers *answers, const struct calibrations *calibrations, size_t served, size_t variant,
                        const struct request *request);

void calibrations_free(struct calibrations *calibrations);

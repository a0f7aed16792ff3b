// What an evaluation found, and its three printed forms.
#pragma once

#include "dataset/eval/metrics.h"
#include "dataset/runner/runner.h"

// All scored rows; and after a fit the held-out rows, without it and with it.
enum view { VIEW_ALL, VIEW_BEFORE, VIEW_AFTER, VIEW_COUNT };

enum { LEAST_ROWS = 10 }; // for a fit, and to score one

// Weights that answered rows. A model that routes has several, and each gets its own fits.
struct network {
    struct str variant; // empty where the model has only one
    struct str fingerprint;
    size_t answer_count;
};

struct fit {
    size_t row_count; // that it rests on; with fewer than LEAST_ROWS there is no adjustment
    struct adjustment adjustment;
};

static inline bool has_adjustment(const struct fit *fit) {
    return fit->row_count >= LEAST_ROWS;
}

struct finding {
    const struct question *question;
    struct str column; // of its labels
    struct samples samples;
    struct fit fits[MAX_VARIANTS]; // for each of the findings' networks
    struct metrics views[VIEW_COUNT];
};

struct results {
    const struct runner *runner;
    struct finding *items;
    size_t count;
    double precision;
    const char *fit_path; // NULL if nothing was fitted
    unsigned hold_out;    // in percent; 0 to hold out each fifth in turn
    struct network networks[MAX_VARIANTS];
    unsigned network_count;
    unsigned main_network; // the one with the most answers
};

// Where every row is held out in its turn, all rows and the held-out rows are the same.
static inline size_t first_view_shown(const struct results *results) {
    return results->fit_path && !results->hold_out ? VIEW_BEFORE : VIEW_ALL;
}

static inline size_t view_count(const struct results *results) {
    return results->fit_path ? VIEW_COUNT : 1;
}

// The one that tells how the model will do in use.
static inline const struct metrics *final_view(const struct results *results, const struct finding *finding) {
    return &finding->views[view_count(results) - 1];
}

// Sets the bucket and the network of a row that is to be fitted on. The bucket depends on the state alone, so equal
// states are held out together, in any order of the rows.
bool results_place(struct sample *sample, struct results *results, const struct item *item, struct arena *arena,
                   struct error *error);

// Fits the adjustments if that is asked for, and fills the views.
bool finding_measure(struct finding *finding, const struct results *results, struct arena *arena, struct error *error);

void results_print_text(struct bytes *out, const struct results *results);
void results_print_json(struct bytes *out, const struct results *results);
void results_print_page(struct bytes *out, const struct results *results);
void results_print_calibration(struct bytes *out, const struct results *results);

// Prints an evaluation's results as JSON, and its calibration file.
#include "client/client.h"
#include "dataset/eval/results.h"
#include "protocol/printing.h"

enum { EVALUATION_VERSION = 1, EXACT_DIGITS = 17 };

static void print_cutoff(struct bytes *out, struct cutoff cutoff) {
    if (cutoff.count == 0) {
        bytes_append(out, STR("null"));
        return;
    }
    print_number_after(out, STR("{\"probability\":"), cutoff.threshold);
    bytes_printf(out, ",\"rows\":%zu,\"right\":%zu}", cutoff.count, cutoff.right);
}

static void print_cutoffs(struct bytes *out, const char *name, const struct cutoff *cutoffs, size_t count) {
    bytes_printf(out, ",\"%s\":[", name);
    for (size_t i = 0; i < count; i++) {
        bytes_append(out, i ? STR(",") : STR(""));
        print_cutoff(out, cutoffs[i]);
    }
    bytes_append_char(out, ']');
}

// The caller closes the object.
static void print_scores(struct bytes *out, const char *name, const struct metrics *metrics) {
    bytes_printf(out, ",\"%s\":{\"rows\":%zu", name, metrics->count);
    print_number_after(out, STR(",\"accuracy\":"), share_of(metrics->right, metrics->count));
    print_number_after(out, STR(",\"brier\":"), metrics->brier);
    print_number_after(out, STR(",\"log_loss\":"), metrics->log_loss);
    print_number_after(out, STR(",\"calibration_error\":"), metrics->calibration_error);
}

static void print_details(struct bytes *out, const struct metrics *metrics) {
    print_number_after(out, STR(",\"accuracy_interval\":["), wilson_bound(metrics->right, metrics->count, -1));
    print_number_after(out, STR(","), wilson_bound(metrics->right, metrics->count, 1));
    bytes_append(out, STR("],\"threshold\":"));
    print_cutoff(out, metrics->cutoff);
    print_cutoffs(out, "option_thresholds", metrics->option_cutoffs, metrics->option_count);
    print_cutoffs(out, "coverage", metrics->curve, metrics->curve_count);
    for (size_t i = 0; i < RELIABILITY_BINS; i++) {
        bytes_printf(out, "%s{\"rows\":%zu", i ? "," : ",\"reliability\":[", metrics->bins[i].count);
        print_number_after(out, STR(",\"probability\":"), metrics->bins[i].probability);
        print_number_after(out, STR(",\"accuracy\":"), metrics->bins[i].accuracy);
        bytes_append_char(out, '}');
    }
    for (size_t cell = 0; cell < metrics->option_count * metrics->option_count; cell++) {
        bytes_printf(out, "%s%zu",
                     cell == 0                      ? "],\"confusion\":[["
                     : cell % metrics->option_count ? ","
                                                    : "],[",
                     metrics->confusion[cell]);
    }
    bytes_append(out, STR("]]}"));
}

// Prints null if the network had too few records. The scores of `scored`, unless it is NULL, go inside the object.
static void print_fit(struct bytes *out, const struct fit *fit, const struct question *question,
                      const struct question_result *scored) {
    if (!has_adjustment(fit)) {
        bytes_append(out, STR("null"));
        return;
    }
    bytes_append(out, STR("{\"temperature\":"));
    json_print_number(out, fit->adjustment.temperature, EXACT_DIGITS);
    for (size_t i = 0; i < question->option_count; i++) {
        bytes_append(out, i ? STR(",") : STR(",\"biases\":["));
        json_print_number(out, fit->adjustment.biases[i], EXACT_DIGITS);
    }
    bytes_append(out, STR("],\"unlabelled\":["));
    for (size_t i = 0, printed = 0; i < question->option_count; i++) {
        if (fit->adjustment.is_unlabelled[i]) {
            print_string_after(out, printed++ ? "," : "", question->options[i].name);
        }
    }
    bytes_printf(out, "],\"fitted_rows\":%zu", fit->record_count);
    if (scored) {
        print_scores(out, "held_out", &scored->views[VIEW_BEFORE]);
        bytes_append_char(out, '}');
        print_scores(out, "held_out_fitted", &scored->views[VIEW_AFTER]);
        bytes_append_char(out, '}');
    }
    bytes_append_char(out, '}');
}

// Prints a network's names, then "fit" for the question `only`, or "fits" for every question if that is NULL.
static void print_network(struct bytes *out, const struct results *results, unsigned network,
                          const struct question_result *only) {
    print_string_after(out, "\"variant\":", results->networks[network].variant);
    print_string_after(out, ",\"fingerprint\":", results->networks[network].fingerprint);
    if (only) {
        bytes_append(out, STR(",\"fit\":"));
        print_fit(out, &only->fits[network], only->question, NULL);
        return;
    }
    for (size_t i = 0; i < results->count; i++) {
        const struct question_result *result = &results->items[i];
        json_print_key(out, i ? ",\n" : ",\n\"fits\":{\n", result->question->id);
        print_fit(out, &result->fits[network], result->question, network == results->main_network ? result : NULL);
    }
    bytes_append_char(out, '}');
}

// Adds the main network's members to the open object, and the other networks in an array.
static void print_networks(struct bytes *out, const struct results *results, const struct question_result *only) {
    bytes_append_char(out, ',');
    print_network(out, results, results->main_network, only);
    bytes_append(out, STR(",\"other_networks\":["));
    for (unsigned network = 0, printed = 0; network < results->network_count; network++) {
        if (network != results->main_network) {
            bytes_append(out, printed++ ? STR(",{") : STR("{"));
            print_network(out, results, network, only);
            bytes_append_char(out, '}');
        }
    }
    bytes_append_char(out, ']');
}

static void print_surest(struct bytes *out, const struct results *results, const struct question_result *result) {
    const struct metrics *metrics = final_view(results, result);
    bytes_append(out, STR(",\"surest_wrong\":["));
    for (size_t i = 0; i < metrics->surest_count; i++) {
        const struct wrong_answer *wrong = &metrics->surest[i];
        const struct excerpt excerpt = excerpts_at(&results->excerpts, wrong->record);
        struct error mended; // an image's name may not be UTF-8, and error_set makes any text so
        error_set(&mended, ERROR_NONE, "%.*s", (int)excerpt.text.size, excerpt.text.data);
        bytes_printf(out, "%s{\"line\":%zu", i ? "," : "", excerpt.line);
        print_string_after(out, ",\"state\":", str_of(mended.message));
        print_string_after(out, ",\"label\":", answer_name(result->question, wrong->label));
        print_string_after(out, ",\"answer\":", answer_name(result->question, wrong->answer));
        print_number_after(out, STR(",\"probability\":"), wrong->probability);
        bytes_append_char(out, '}');
    }
    bytes_append_char(out, ']');
}

static void print_training_and_review(struct bytes *out, const struct results *results,
                                      const struct question_result *result) {
    const struct review_counts *review = &result->review;
    if (results->is_training) {
        print_number_after(out, STR(",\"penalty\":"), result->penalty);
        print_number_after(out, STR(",\"temperature\":"), result->temperature);
    }
    if (review->marked + review->passed > 0) {
        bytes_printf(out, ",\"review\":{\"marked\":%zu,\"passed\":%zu,\"passed_right\":%zu}", review->marked,
                     review->passed, review->right);
    }
}

void results_print_json(struct bytes *out, const struct results *results) {
    static const char *const view_names[VIEW_COUNT] = {"all", "held_out", "held_out_fitted"};
    const struct runner_counts *counts = &results->runner->counts;
    bytes_printf(out, "{\"format\":\"onepass-evaluation\",\"version\":%d,\"model\":", EVALUATION_VERSION);
    json_print_string(out, results->runner->identity.name);
    bytes_printf(out, ",\"answered\":%zu,\"refused\":%zu,\"cut\":%zu", counts->answered, counts->refused,
                 counts->truncated);
    print_number_after(out, STR(",\"precision\":"), results->precision);
    for (size_t i = 0; i < results->count; i++) {
        const struct question_result *result = &results->items[i];
        json_print_key(out, i ? "," : ",\"questions\":{", result->question->id);
        bytes_printf(out, "{\"type\":\"%s\",\"column\":", question_kind_name(result->question->kind));
        json_print_string(out, result->column);
        for (size_t option = 0; option < result->question->option_count; option++) {
            print_string_after(out, option ? "," : ",\"options\":[", answer_name(result->question, option));
        }
        bytes_append_char(out, ']');
        for (size_t view = 0; view < view_count(results); view++) {
            print_scores(out, view_names[results->is_training ? VIEW_BEFORE : view], &result->views[view]);
            print_details(out, &result->views[view]);
        }
        print_surest(out, results, result);
        print_training_and_review(out, results, result);
        if (results->fit_path) {
            print_networks(out, results, result);
        }
        bytes_append_char(out, '}');
    }
    bytes_append(out, STR("}}\n"));
}

void results_print_calibration(struct bytes *out, const struct results *results) {
    bytes_printf(out, "{\"format\":\"" CALIBRATION_FORMAT "\",\"version\":%d,\n\"model\":", CALIBRATION_VERSION);
    json_print_string(out, results->runner->identity.name);
    for (size_t i = 0; i < results->count; i++) {
        json_print_key(out, i ? ",\n" : ",\n\"questions\":{\n", results->items[i].question->id);
        json_print(out, results->items[i].question->fields);
    }
    bytes_append_char(out, '}');
    print_networks(out, results, NULL);
    bytes_append(out, STR("}\n"));
}

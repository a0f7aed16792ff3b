// Reads Vela's calibration.json: temperatures, thresholds, and which questions the router's span head was trained on.
#pragma once

#include "arch/settings.h"
#include "types/request.h"

enum { MAX_ANCHORS = 64 };

struct vela_calibration {
    double temperatures[QUESTION_SPAN + 1];
    const struct json *thresholds; // by "set:ID" and "span:ID"
    const struct json *pii_types;

    // The threshold for personal information falls with the text's length, unless few spans are found.
    double anchor_lengths[MAX_ANCHORS]; // logarithms, as are the thresholds
    double anchor_thresholds[MAX_ANCHORS];
    size_t anchor_count;
    bool has_gate;
    size_t sparse_count;
    double sparse_threshold;
    double probe_threshold;

    bool has_broad_head;
    double broad_temperature;
    double broad_threshold;
    const struct json *router_label_sets;
    struct str unsupported_description;

    double noul_temperature; // 0 unless the file turns it on
    double noul_bias;
};

// An error is left in the scope's settings.
void vela_calibration_read(struct vela_calibration *calibration, struct settings_scope scope);

// Returns whether the question's only label names a claim that the context does not support.
bool asks_for_unsupported(const struct question *question);

bool suits_router_head(const struct vela_calibration *calibration, const struct question *question);

// Returns whether the question asks for personal information, whose threshold depends on the text's length.
bool asks_for_pii(const struct vela_calibration *calibration, const struct question *question);

double pii_threshold(const struct vela_calibration *calibration, size_t tokens);

// Returns the file's threshold for the question's kind and id.
double listed_threshold(const struct vela_calibration *calibration, const struct question *question);

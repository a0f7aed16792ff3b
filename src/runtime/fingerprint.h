// Tells one model's weights from another's, whatever they are called and wherever they lie.
#pragma once

#include "checkpoint/sha256.h"
#include "runtime/model.h"

// Between model_open_weights and model_close_files. Calibration files and batch records store the result, so it must
// stay the same for the same files in every release.
bool model_fingerprint(char text[SHA256_TEXT_SIZE], const struct model *model, struct error *error);

// A model as a stored file knows it.
struct model_identity {
    struct str name;
    struct str fingerprint; // empty if it was reached through a server that tells only the name
};

// The names decide only where a fingerprint is not known.
static inline bool is_same_model(struct model_identity a, struct model_identity b) {
    return a.fingerprint.size && b.fingerprint.size ? str_equal(a.fingerprint, b.fingerprint)
                                                    : str_equal(a.name, b.name);
}

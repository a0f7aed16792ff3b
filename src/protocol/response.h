// Prints the answers and errors of the standard dialect, and gives each kind of error its HTTP status.
#pragma once

#include "base/bytes.h"
#include "base/error.h"
#include "types/answers.h"
#include "types/request.h"

// How a call ended.
struct outcome {
    const struct request *request; // incomplete if the body was refused
    const struct answers *answers; // checked by protocol_check_finite
    const struct error *error;     // NULL if the request was answered
    const char *model;             // NULL if none was chosen
    const char *repository;        // that model's on the hub; NULL unless it has a short name
    size_t max_len;                // the model's limit, if it is a decoder
    double seconds;
};

// Fails with ERROR_INTERNAL unless every probability is finite.
bool protocol_check_finite(const struct request *request, const struct answers *answers, struct error *error);

// Returns about how many bytes the answers to set and span questions take in a response. They repeat names and texts,
// and so can be far larger than the request.
size_t protocol_label_bytes(const struct request *request, const struct answers *answers);

// Returns the error's "error_type", or the "type" of a failed validation, as a static string.
const char *protocol_error_type_of(const struct error *error);

int protocol_status_of(const struct error *error);

// Prints a response without "x_calibrated" and without the model's top-level extras.
void protocol_print_answers(struct bytes *out, const char *model, const struct request *request,
                            const struct answers *answers);

// Returns the HTTP status.
int protocol_print_error(struct bytes *out, const struct error *error);

// Prints {"detail":{"error_type":...,"message":...}}, as for every error but a failed validation. `message` is UTF-8.
void protocol_print_typed_error(struct bytes *out, const char *error_type, const char *message);

// Appends the member "x_scaled_images", with its comma, if the user's limit scaled any image down.
void print_scaled_images(struct bytes *out, const struct answers *answers);

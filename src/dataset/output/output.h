// A batch's output file, and the record beside it from which a killed run goes on. The record says how much of the
// output is whole, and is replaced only after those bytes are on the disk.
#pragma once

#include "dataset/output/format.h"

#define RECORD_SUFFIX ".onepass"

struct batch_output {
    const char *path; // NULL for standard output, which has no record
    bool overwrites;

    int descriptor;
    bool is_new; // made by this run, which has not started yet
    const char *record_path;
    char settings[SHA256_TEXT_SIZE]; // a hash of whatever shapes a line, but for the input and the model
    const struct json *earlier;      // the record that this run goes on from, or NULL
    struct bytes pending;
    size_t size; // written
    struct sha256 hash;
    bool is_broken; // a write failed
    double next_record_time;
};

// Locks the file. If an earlier run of the same work wrote it, sets the sweep's counts; if anything else did, fails.
bool batch_output_open(struct batch_output *output, struct runner *runner, const struct batch_format *format,
                       struct error *error);

// Once the model is known. Drops what the record does not cover, or starts with the header.
bool batch_output_start(struct batch_output *output, struct runner *runner, const struct batch_format *format,
                        struct error *error);

// Writes `pending`, which must hold every row that the sweep has counted, and at times or if `is_last` the record.
bool batch_output_flush(struct batch_output *output, const struct runner *runner, bool is_last, struct error *error);

void batch_output_close(struct batch_output *output);

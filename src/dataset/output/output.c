#include "dataset/output/output.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/numbers.h"
#include "dataset/saving.h"
#include "runtime/calibration.h"
#include "json/print.h"

#define RECORD_FORMAT "onepass-batch"
static const double record_interval = 1;

static bool fail_to_write(struct batch_output *output, struct error *error) {
    output->is_broken = true;
    return FAIL(error, ERROR_FILE, "cannot write %s: %s", output->path ? output->path : "the output", strerror(errno));
}

static bool refuse_existing(const struct batch_output *output, const char *reason, struct error *error) {
    return FAIL(error, ERROR_USAGE, "%s %s; name another file, or give --overwrite", output->path, reason);
}

static bool hash_settings(char digest[SHA256_TEXT_SIZE], struct runner *runner, const struct batch_format *format,
                          const char *encoding, struct error *error) {
    const struct state_rule *rule = &runner->rule;
    const onepass_options *options = &runner->options;
    struct bytes text = {0};
    bytes_printf(&text, "%d %d %d %d %zu %s %d %u %s\n", format->delimiter, format->has_probabilities, format->has_mark,
                 runner->table.delimiter, runner->table.header_line, encoding ? encoding : "", options->truncate,
                 options->max_len, options->precision ? options->precision : "default");
    if (options->max_image_tokens || options->unmerged_adapters || options->extras) {
        bytes_printf(&text, "%u %d %d\n", options->max_image_tokens, options->unmerged_adapters, options->extras);
    }
    bytes_append(&text, runner->reading.quoting == QUOTING_NONE ? STR("no quoting\n") : STR(""));
    bytes_append(&text, bytes_str(&runner->body_start));
    json_print_string(&text, runner->image.data ? runner->image : STR(""));
    json_print_string(&text, bytes_str(&rule->words));
    for (size_t i = 0; i < rule->column_count; i++) {
        json_print_string(&text, rule->columns[i]);
        bytes_printf(&text, "%d %zu", rule->is_template, rule->word_ends[i]);
    }
    bool ok = true;
    for (size_t i = 0; ok && i < options->calibration_count; i++) {
        struct str file;
        ok = file_read(&file, options->calibrations[i], CALIBRATION_MAX_FILE_SIZE, &runner->arena, error);
        bytes_append(&text, ok ? file : STR(""));
    }
    struct sha256 hash = {0};
    sha256_add(&hash, bytes_str(&text));
    ok = ok && (!text.failed || FAIL_MEMORY(error)) && sha256_peek(digest, &hash, error);
    sha256_free(&hash);
    bytes_free(&text);
    return ok;
}

static size_t count_in(const struct json *record, const char *name) {
    int64_t count;
    return json_integer(&count, json_get(record, name)) && count > 0 ? (size_t)count : 0;
}

static bool has_text(const struct json *record, const char *name, struct str text) {
    return str_equal(json_string(json_get(record, name)), text);
}

static bool is_as_recorded(struct batch_output *output, const struct json *record) {
    const size_t size = count_in(record, "output_bytes");
    char piece[TEXT_PIECE_SIZE];
    for (ssize_t got = 1; output->size < size && got > 0;) {
        got = read(output->descriptor, piece, min_size(sizeof piece, size - output->size));
        const struct str bytes = {piece, got > 0 ? (size_t)got : 0};
        sha256_add(&output->hash, bytes);
        output->size += bytes.size;
    }
    char digest[SHA256_TEXT_SIZE];
    struct error ignored;
    return sha256_peek(digest, &output->hash, &ignored) && has_text(record, "output_sha256", str_of(digest));
}

// A record without "encoding" is from a release that read these encodings without being told, and so hashed no name.
static bool has_settings_of_unnamed_encoding(const struct json *record, struct runner *runner,
                                             const struct batch_format *format) {
    static const char *const unnamed[] = {"windows-1252", "cp1252", "utf-16le", "utf-16be", NULL};
    char settings[SHA256_TEXT_SIZE];
    struct error ignored;
    return !json_get(record, "encoding") && runner->reading.encoding &&
           str_is_among_any_case(str_of(runner->reading.encoding), unnamed) &&
           hash_settings(settings, runner, format, NULL, &ignored) &&
           has_text(record, "settings_sha256", str_of(settings));
}

// Sets `*record` to NULL if there is no file in the record's place, and fails if the file there is not a record.
static bool read_record(const struct json **record, const char *path, struct arena *arena, struct error *error) {
    struct stat status;
    const bool exists = lstat(path, &status) == 0;
    *record = exists ? json_parse_file(path, arena, error) : NULL;
    return !exists || has_text(*record, "format", STR(RECORD_FORMAT)) ||
           FAIL(error, ERROR_USAGE,
                "%s is not the record of a run, and would be replaced by one; move it, or name "
                "another output",
                path);
}

static bool resume(struct batch_output *output, const struct json *record, struct runner *runner,
                   const struct batch_format *format, size_t file_size, struct error *error) {
    if (!record) {
        return refuse_existing(output, "exists, with no record of a run to go on from", error);
    }
    if (count_in(record, "version") > BATCH_VERSION) {
        return refuse_existing(output, "was written by a later release", error);
    }
    if (!has_text(record, "input_sha256", str_of(runner->table.digest))) {
        return refuse_existing(output, "was written from another input", error);
    }
    if (!has_text(record, "settings_sha256", str_of(output->settings)) &&
        !has_settings_of_unnamed_encoding(record, runner, format)) {
        return refuse_existing(output, "was written with other questions or flags", error);
    }
    if (count_in(record, "rows") != runner->table.row_count) {
        return refuse_existing(output, "was written by a release that found other rows in the input", error);
    }
    runner->counts =
        (struct runner_counts){count_in(record, "answered"), count_in(record, "refused"), count_in(record, "cut")};
    const size_t done = runner->counts.answered + runner->counts.refused;
    if (!is_as_recorded(output, record) || done > runner->table.row_count ||
        (done == runner->table.row_count && file_size != output->size)) {
        return refuse_existing(output, "has changed since it was written", error);
    }
    output->earlier = record;
    return true;
}

bool batch_output_open(struct batch_output *output, struct runner *runner, const struct batch_format *format,
                       struct error *error) {
    output->descriptor = output->path ? -1 : STDOUT_FILENO;
    if (!output->path) {
        return runner_check_outputs(runner, NULL, NULL, error);
    }
    output->record_path = arena_printf(&runner->arena, "%s" RECORD_SUFFIX, output->path);
    if (!(output->record_path || FAIL_MEMORY(error)) ||
        !runner_check_outputs(runner, output->path, output->record_path, error) ||
        !hash_settings(output->settings, runner, format, runner->reading.encoding, error)) {
        return false;
    }
    struct stat status;
    const bool was_absent = lstat(output->path, &status) != 0;
    output->descriptor = open(output->path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (output->descriptor < 0 || fstat(output->descriptor, &status) != 0) {
        return fail_to_write(output, error);
    }
    if (!S_ISREG(status.st_mode)) {
        return FAIL(error, ERROR_USAGE, "%s is not a plain file; leave -o out to write to standard output",
                    output->path);
    }
    if (flock(output->descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        return FAIL(error, ERROR_USAGE, "another run is writing %s", output->path);
    }
    output->is_new = was_absent && status.st_size == 0;
    const struct json *record;
    return read_record(&record, output->record_path, &runner->arena, error) &&
           check_savable(output->record_path, error) &&
           (status.st_size == 0 || output->overwrites ||
            resume(output, record, runner, format, (size_t)status.st_size, error));
}

static bool write_record(struct batch_output *output, const struct runner *runner, struct error *error) {
    char digest[SHA256_TEXT_SIZE];
    if (!sha256_peek(digest, &output->hash, error)) {
        return false;
    }
    if (fdatasync(output->descriptor) != 0) {
        return fail_to_write(output, error);
    }
    struct bytes text = {0};
    bytes_printf(&text, "{\"format\":\"" RECORD_FORMAT "\",\"version\":%d,\"model\":", BATCH_VERSION);
    json_print_string(&text, runner->answerer.name);
    bytes_append(&text, STR(",\"fingerprint\":"));
    json_print_string(&text, runner->answerer.fingerprint);
    bytes_append(&text, STR(",\"encoding\":"));
    json_print_string(&text, str_of(runner->table.file.encoding ? runner->table.file.encoding : ""));
    bytes_printf(
        &text,
        ",\n\"input_sha256\":\"%s\",\n\"settings_sha256\":\"%s\",\n"
        "\"output_sha256\":\"%s\",\"output_bytes\":%zu,\n\"rows\":%zu,\"answered\":%zu,\"refused\":%zu,\"cut\":%zu}\n",
        runner->table.digest, output->settings, digest, output->size, runner->table.row_count, runner->counts.answered,
        runner->counts.refused, runner->counts.cut);
    const bool ok = (!text.failed || FAIL_MEMORY(error)) && save_file(output->record_path, bytes_str(&text), error);
    bytes_free(&text);
    output->next_record_time = clock_now() + record_interval;
    return ok;
}

bool batch_output_start(struct batch_output *output, struct runner *runner, const struct batch_format *format,
                        struct error *error) {
    const struct model_identity earlier_model = {json_string(json_get(output->earlier, "model")),
                                                 json_string(json_get(output->earlier, "fingerprint"))};
    if (!runner_admit_model(runner, earlier_model)) {
        return refuse_existing(output, "was written by another model", error);
    }
    if (output->path && (ftruncate(output->descriptor, (off_t)output->size) != 0 ||
                         lseek(output->descriptor, (off_t)output->size, SEEK_SET) < 0)) {
        return fail_to_write(output, error);
    }
    if (output->earlier) {
        say("%s has %zu of the %zu rows already", output->path, runner->counts.answered + runner->counts.refused,
            runner->table.row_count);
    }
    output->is_new = false;
    // The record comes first, so that the file never holds a byte without one.
    if (output->path && !write_record(output, runner, error)) {
        return false;
    }
    if (output->size == 0) {
        batch_print_header(&output->pending, format, runner);
    }
    return batch_output_flush(output, runner, false, error);
}

bool batch_output_flush(struct batch_output *output, const struct runner *runner, bool is_last, struct error *error) {
    const struct str pending = bytes_str(&output->pending);
    if (output->pending.failed) {
        output->is_broken = true;
        return FAIL_MEMORY(error);
    }
    if (!write_all(output->descriptor, pending)) {
        return fail_to_write(output, error);
    }
    sha256_add(&output->hash, pending);
    output->size += pending.size;
    bytes_clear(&output->pending);
    return !output->path || (!is_last && clock_now() < output->next_record_time) || write_record(output, runner, error);
}

void batch_output_close(struct batch_output *output) {
    if (output->path && output->is_new) {
        unlink(output->path);
    }
    if (output->path && output->descriptor > 0) {
        close(output->descriptor);
    }
    bytes_free(&output->pending);
    sha256_free(&output->hash);
}

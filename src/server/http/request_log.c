#include "server/http/request_log.h"

#include <stdio.h>

#include "base/numbers.h"
#include "base/printable.h"
#include "json/print.h"

// A longer id from a caller is cut, and ends in "...".
enum { MAX_CALLERS_TEXT = 200 };

struct line {
    struct bytes text;
    bool is_json;
};

static void begin_field(struct line *line, const char *name, const char *suffix) {
    const char *separator = line->text.size == 0 ? (line->is_json ? "{" : "") : line->is_json ? "," : " ";
    bytes_printf(&line->text, line->is_json ? "%s\"%s%s\":" : "%s%s%s=", separator, name, suffix);
}

static void add_text(struct line *line, const char *name, const char *value) {
    if (!value) {
        return;
    }
    bool is_plain = !line->is_json && *value;
    for (const char *at = value; *at; at++) {
        is_plain &= *at > ' ' && *at <= '~' && !strchr("\"'\\=", *at);
    }
    begin_field(line, name, "");
    (is_plain ? bytes_append : json_print_string)(&line->text, str_of(value));
}

static void add_callers_text(struct line *line, const char *name, struct str value) {
    struct bytes text = {0};
    append_printable(&text, (struct str){value.data, min_size(value.size, MAX_CALLERS_TEXT)});
    bytes_append(&text, value.size > MAX_CALLERS_TEXT ? STR("...") : STR(""));
    add_text(line, name, text.size ? text.data : NULL);
    bytes_free(&text);
}

static void add_count(struct line *line, const char *name, uint64_t value) {
    begin_field(line, name, "");
    bytes_printf(&line->text, "%" PRIu64, value);
}

static void add_duration(struct line *line, const char *name, double seconds) {
    begin_field(line, name, "_ms");
    print_milliseconds(&line->text, seconds);
}

static void add_time_and_id(struct line *line, struct request_id id) {
    struct timespec now;
    struct tm fields;
    char text[80];
    clock_gettime(CLOCK_REALTIME, &now);
    const size_t size = strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &fields));
    snprintf(text + size, sizeof text - size, ".%03ldZ", now.tv_nsec / 1000000);
    add_text(line, "time", text);
    snprintf(text, sizeof text, REQUEST_ID_FORMAT, REQUEST_ID_PARTS(id));
    add_text(line, "id", text);
}

static void print_record(struct line *line, const struct record *record) {
    const onepass_response *response = record->response;
    add_time_and_id(line, record->id);
    add_callers_text(line, "x_request_id", record->callers_id);
    add_callers_text(line, "traceparent", record->traceparent);
    add_text(line, "client", record->client);
    add_text(line, "method", record->method);
    add_text(line, "route", record->route);
    add_count(line, "status", (uint64_t)record->status);
    add_text(line, "error", record->error_type);
    if (response && response->model_info) {
        add_text(line, "model", response->model);
        add_text(line, "revision", response->model_info->revision);
        add_text(line, "fingerprint", response->model_info->fingerprint);
    }
    add_count(line, "request_bytes", record->request_bytes);
    add_count(line, "response_bytes", record->response_bytes);
    add_duration(line, "total", record->seconds);
    if (response && record->status == 200) {
        const struct stages stages = stages_of(response);
        for (size_t i = 0; i < STAGE_COUNT; i++) {
            add_duration(line, stage_names[i], stages.seconds[i]);
        }
        add_count(line, "questions", response->question_count);
        add_count(line, "input_tokens", response->input_tokens);
    }
    bytes_append(&line->text, line->is_json ? STR("}\n") : STR("\n"));
}

void request_log_write(struct log_writer *log, enum log_format format, const struct record *record) {
    if (format == LOG_OFF) {
        return;
    }
    struct line line = {.is_json = format == LOG_JSON};
    print_record(&line, record);
    if (!line.text.failed) {
        log_writer_put(log, bytes_str(&line.text));
    }
    bytes_free(&line.text);
}

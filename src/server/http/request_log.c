#include "server/http/request_log.h"

#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "server/http/socket.h"
#include "json/print.h"

static const double PATIENCE_SECONDS = 0.02;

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
        is_plain &= *at > ' ' && *at <= '~' && *at != '"' && *at != '=';
    }
    begin_field(line, name, "");
    (is_plain ? bytes_append : json_print_string)(&line->text, str_of(value));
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
    add_text(line, "client", record->client);
    add_text(line, "method", record->method);
    add_text(line, "route", record->route);
    add_count(line, "status", (uint64_t)record->status);
    add_text(line, "error", record->error_type);
    add_text(line, "model", response ? response->model : NULL);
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

void request_log_write(struct request_log *log, const struct record *record) {
    if (log->format == LOG_OFF) {
        return;
    }
    struct line line = {.is_json = log->format == LOG_JSON};
    print_record(&line, record);
    struct pollfd output = {.fd = STDOUT_FILENO, .events = POLLOUT};
    pthread_mutex_lock(&log->lock);
    // A pipe that has any room takes a whole line without blocking.
    log->is_stalled = !poll_until(&output, 1, clock_now() + (log->is_stalled ? 0 : PATIENCE_SECONDS));
    if (log->is_stalled || line.text.failed ||
        write(STDOUT_FILENO, line.text.data, line.text.size) != (ssize_t)line.text.size) {
        log->dropped_lines++;
    }
    pthread_mutex_unlock(&log->lock);
    bytes_free(&line.text);
}

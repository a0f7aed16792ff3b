// Prints messages and the progress bar on standard error.
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "cli/cli.h"
#include "runtime/options.h"
#include "server/http/log_writer.h"

enum { BAR_CELLS = 20 };
static const double quiet_seconds = 0.3; // quicker tasks show nothing
static const double terminal_interval = 0.1;
static const double log_interval = 5;

// There is one standard error, so there is one bar.
static struct {
    bool running;
    bool drawn; // on the terminal's last line
    double start_time;
    double next_time;
    uint64_t start_count;
} bar;

static struct log_writer *writer; // NULL while messages are written directly

bool terminal_stop_waiting(void) {
    writer = log_writer_open(STDERR_FILENO);
    return writer != NULL;
}

void terminal_flush(void) {
    if (writer) {
        log_writer_flush(writer);
    }
}

static void emit(struct str text) {
    if (writer) {
        log_writer_put(writer, text);
    } else {
        fwrite(text.data, 1, text.size, stderr);
    }
}

struct short_text size_text(uint64_t size) {
    double bytes = (double)size;
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB"};
    size_t unit = 0;
    for (; bytes >= 999.5 && unit + 1 < COUNT_OF(units); unit++) {
        bytes /= 1000;
    }
    return short_text_of("%.3g %s", bytes, units[unit]);
}

static void erase_bar(void) {
    if (bar.drawn) {
        emit(STR("\r\033[K"));
        bar.drawn = false;
    }
}

void say(const char *format, ...) {
    char message[2 * ERROR_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    struct bytes line = {0};
    bytes_append(&line, STR("onepass: "));
    append_printable(&line, str_of(message));
    bytes_append_char(&line, '\n');
    flockfile(stderr);
    erase_bar();
    emit(bytes_str(&line));
    funlockfile(stderr);
    bytes_free(&line);
}

static void show_note(void *context, const char *message) {
    (void)context;
    say("%s", message);
}

static void describe_progress(struct bytes *line, uint64_t done, uint64_t total, bool in_records, double now) {
    const double rate = (double)(done - bar.start_count) / (now - bar.start_time);
    bytes_printf(line, "%3.0f%% of ", 100.0 * (double)done / (double)total);
    if (in_records) {
        bytes_printf(line, "%zu rows, %.*f rows", (size_t)total, rate < 1 ? 2 : rate < 100, rate);
    } else {
        bytes_printf(line, "%s, %s", size_text(total).text, size_text((uint64_t)rate).text);
    }
    const double seconds = rate > 0 ? (double)(total - done) / rate : 0;
    if (seconds < 120) {
        bytes_printf(line, "/s, %.0f s left", seconds);
    } else {
        bytes_printf(line, seconds < 7200 ? "/s, %.0f min left" : "/s, %.1f h left",
                     seconds / (seconds < 7200 ? 60 : 3600));
    }
}

static void draw_bar(const char *task, const struct bytes *figures, double share) {
    struct bytes line = {0};
    bytes_append(&line, STR("\r["));
    for (size_t cell = 0; cell < BAR_CELLS; cell++) {
        bytes_append_char(&line, (double)cell < share * BAR_CELLS ? '#' : ' ');
    }
    bytes_printf(&line, "] %s  ", bytes_str(figures).data);
    append_printable(&line, str_of(task));
    struct winsize window = {0};
    const size_t columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col ? window.ws_col : 80;
    line.size = min_size(line.size, columns); // a line that wraps cannot be redrawn
    bytes_append(&line, STR("\033[K"));
    emit(bytes_str(&line));
    bar.drawn = true;
    bytes_free(&line);
}

static void update_bar(const char *task, uint64_t done, uint64_t total, bool in_records) {
    const bool on_terminal = isatty(STDERR_FILENO);
    const double now = clock_now();
    flockfile(stderr);
    if (done >= total) {
        erase_bar();
        bar.running = false;
    } else if (!bar.running || done < bar.start_count) {
        bar.running = true;
        bar.start_time = now;
        bar.start_count = done;
        bar.next_time = now + (on_terminal ? quiet_seconds : log_interval);
    } else if (now >= bar.next_time) {
        bar.next_time = now + (on_terminal ? terminal_interval : log_interval);
        struct bytes figures = {0};
        describe_progress(&figures, done, total, in_records, now);
        if (on_terminal) {
            draw_bar(task, &figures, (double)done / (double)total);
        } else {
            say("%s: %s", task, bytes_str(&figures).data);
        }
        bytes_free(&figures);
    }
    funlockfile(stderr);
}

static void show_progress(void *context, const char *task, uint64_t done, uint64_t total) {
    (void)context;
    update_bar(task, done, total, false);
}

static void show_record_progress(void *context, const char *task, uint64_t done, uint64_t total) {
    (void)context;
    update_bar(task, done, total, true);
}

const struct reporter record_reporter = {.note = show_note, .progress = show_record_progress};

onepass_options terminal_options(void) {
    return (onepass_options){.size = sizeof(onepass_options), .on_note = show_note, .on_progress = show_progress};
}

static int say_status(onepass_status status, const char *message) {
    say("%s", message);
    return status == ONEPASS_BAD_OPTION ? EXIT_USAGE : status == ONEPASS_HUB_REFUSED ? EXIT_HUB_REFUSED : EXIT_FAILED;
}

int say_error(const struct error *error) {
    return say_status(status_of(error), error->message);
}

int say_open_error(const onepass_error *error) {
    return say_status(error->status, error->message);
}

int finish_output(int exit_code) {
    if (fflush(stdout) != 0 || ferror(stdout)) {
        say("cannot write the output: %s", strerror(errno));
        return EXIT_FAILED;
    }
    return exit_code;
}

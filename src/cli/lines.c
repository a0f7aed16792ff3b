// Runs a command as a filter from lines of standard input to lines of standard output.
#include <errno.h>
#include <stdio.h>

#include "cli/cli.h"
#include "dataset/saving.h"

enum { MAX_LINE_MIB = 256 };

static bool read_line(struct bytes *line, bool *at_end, struct error *error) {
    bytes_clear(line);
    int character;
    while ((character = getc_unlocked(stdin)) != EOF && character != '\n') {
        if (line->size == (size_t)MAX_LINE_MIB << 20) {
            return FAIL(error, ERROR_INVALID, "longer than the limit of %d MiB", MAX_LINE_MIB);
        }
        bytes_append_char(line, (char)character);
    }
    *at_end = character == EOF;
    if (ferror(stdin)) {
        return FAIL(error, ERROR_FILE, "cannot read it: %s", strerror(errno));
    }
    return !line->failed || FAIL_MEMORY(error);
}

int map_lines(line_function *function, const void *context) {
    struct bytes line = {0};
    struct bytes out = {0};
    struct error error;
    const struct output_files outputs = standard_output_files();
    if (!output_files_check_stdin(&outputs, &error)) {
        return say_error(&error);
    }
    bool ok = true;
    bool at_end = false;
    for (size_t number = 1; ok && !at_end && !ferror(stdout); number++) {
        ok = read_line(&line, &at_end, &error);
        if (ok && strspn(bytes_str(&line).data, " \t\r") < line.size) {
            struct arena arena = {0};
            bytes_clear(&out);
            ok = function(&out, bytes_str(&line), &arena, context, &error) && (!out.failed || FAIL_MEMORY(&error));
            arena_free(&arena);
            if (ok) {
                puts(bytes_str(&out).data);
                fflush(stdout); // a program that writes a line and waits for its answer must get it
            }
        }
        if (!ok) {
            say("line %zu: %s", number, error.message);
        }
    }
    bytes_free(&line);
    bytes_free(&out);
    return finish_output(ok ? EXIT_OK : EXIT_FAILED);
}

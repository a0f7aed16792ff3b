// A line's text is kept whole. If it is JSON, so is its outline, which has the same id.
#include "fuzz.h"
#include "server/mcp/line.c" // NOLINT(bugprone-suspicious-include): the MCP server is in no library

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    FILE *file = size ? fmemopen((void *)data, size, "r") : NULL;
    if (!file) {
        return 0;
    }
    struct line line = {0};
    line_read(&line, file);
    const uint8_t *end = memchr(data, '\n', size);
    REQUIRE(str_equal(bytes_str(&line.text), (struct str){(const char *)data, end ? (size_t)(end - data) : size}));
    struct arena arena = {0};
    struct error error;
    const struct json *message = json_parse(bytes_str(&line.text), (struct json_rules){0}, &arena, &error);
    const struct json *outline = json_parse(bytes_str(&line.outline), (struct json_rules){0}, &arena, &error);
    REQUIRE(!message || outline || line.outline.failed);
    REQUIRE(!message || !outline ||
            str_equal(json_string(json_get(message, "id")), json_string(json_get(outline, "id"))));
    arena_free(&arena);
    line_free(&line);
    fclose(file);
    return 0;
}

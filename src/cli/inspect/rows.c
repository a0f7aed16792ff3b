#include "cli/inspect/rows.h"

#include "cli/lines.h"
#include "protocol/protocol.h"

// The ids of the segment's ancestors, and then its own. Returns their count.
static size_t append_path(struct bytes *out, const struct segment *segment, struct arena *arena) {
    size_t length = 0;
    for (const struct segment *part = segment; part; part = part->parent) {
        length += part->length;
    }
    int32_t *ids = ARENA_NEW(arena, int32_t, length);
    size_t end = length;
    for (const struct segment *part = segment; ids && part; part = part->parent) {
        for (size_t i = part->length; i > 0; i--) {
            ids[--end] = part->ids[i - 1];
        }
    }
    for (size_t i = 0; ids && i < length; i++) {
        bytes_printf(out, "%s%d", i ? "," : "", ids[i]);
    }
    out->failed |= !ids;
    return length;
}

static void append_picks(struct bytes *out, const struct segment *segment, const struct head_spec *head) {
    for (size_t i = 0; i < segment->pick_count; i++) {
        const uint32_t row = segment->picks[i].table_row;
        bytes_printf(out, "%s%d", i ? "," : "", head->selection ? head->selection[row] : (int32_t)row);
    }
}

// The lengths of the path's prefixes that are worth keeping, longest first.
static void append_marks(struct bytes *out, const struct segment *segment, size_t length) {
    const char *separator = "";
    for (; segment; length -= segment->length, segment = segment->parent) {
        if (segment->worth_keeping) {
            bytes_printf(out, "%s%zu", separator, length);
            separator = ",";
        }
    }
}

static void append_row(struct bytes *out, const struct segment *segment, const struct head_spec *head,
                       struct arena *arena) {
    bytes_append(out, STR("{\"ids\":["));
    const size_t first = append_path(out, segment, arena) - segment->length;
    bytes_append(out, STR("],\"reads\":["));
    for (size_t i = 0; i < segment->read_count; i++) {
        bytes_printf(out, "%s%zu", i ? "," : "", first + segment->reads[i]);
    }
    if (segment->causal) {
        bytes_append(out, STR("],\"picks\":["));
        append_picks(out, segment, head);
        bytes_append(out, STR("],\"marks\":["));
        append_marks(out, segment, first + segment->length);
        bytes_append(out, STR("]}"));
    } else {
        bytes_printf(out, "],\"tag\":%u}", segment->tag);
    }
}

static bool lay_out_line(struct bytes *out, struct str line, struct arena *arena, const void *context,
                         struct error *error) {
    const struct registry *registry = context;
    const struct served_model *served = &registry->served[0];
    struct request request;
    struct route route = {0};
    struct decision decision;
    const bool is_routed = protocol_read_request(&request, line, DIALECT_BIT(served->family->dialect), arena, error) &&
                           registry_route(&route, served, &request, error);
    const struct model *model = registry->networks[served->networks[route.variant]];
    if (!is_routed ||
        !model_prepare(&decision, &(struct call_images){0}, model, &request, (struct attachments){0}, arena, error)) {
        protocol_print_outcome(out, &(struct outcome){&request, .error = error, .model = served->name,
                                                      .max_len = model->layout.net.max_path});
        return true;
    }
    bytes_append_char(out, '{');
    if (served->variants.count > 1) {
        bytes_printf(out, "\"variant\":\"%s\",", served->variants.items[route.variant].name);
    }
    bytes_append(out, STR("\"rows\":["));
    for (size_t i = 0, shown = 0; i < decision.plan.segment_count; i++) {
        const struct segment *segment = &decision.plan.segments[i];
        if (!segment->causal || segment->read_count > 0) { // the others show in the paths that continue them
            bytes_append(out, shown++ ? STR(",") : STR(""));
            append_row(out, segment, &model->layout.net.head, arena);
        }
    }
    bytes_append(out, STR("]}"));
    return true;
}

int inspect_rows(const struct registry *registry) {
    return map_lines(lay_out_line, registry);
}

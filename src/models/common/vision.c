#include "models/common/vision.h"

#include "models/common/files.h"

struct image_marks {
    int32_t start;
    int32_t end;
    int32_t pads[IMAGE_MAX_TOKENS]; // all alike
};

// Transformers 5 may keep the settings inside the processor's file. `scope->object` stays NULL if neither file exists.
static bool read_preprocessor(struct settings_scope *scope, struct source *source, const char *folder,
                              struct settings *settings) {
    *scope = (struct settings_scope){0};
    const char *const names[] = {arena_printf(settings->arena, "%spreprocessor_config.json", folder),
                                 arena_printf(settings->arena, "%sprocessor_config.json", folder)};
    if (!names[0] || !names[1]) {
        return FAIL_MEMORY(settings->error);
    }
    // A cache that holds only the second was filled from a model without the first, and must open without the hub.
    const bool has_only_second = !source_has_locally(source, names[0]) && source_has_locally(source, names[1]);
    for (size_t i = has_only_second; i < 2 && !scope->object; i++) {
        const char *name = names[i];
        bool exists = false;
        if (!source_has(&exists, source, name, settings->error) ||
            (exists && !files_read_config(scope, source, name, settings))) {
            return false;
        }
        *scope = exists && i == 1 ? settings_child(*scope, "image_processor") : *scope;
    }
    return true;
}

// The defaults are those of Transformers' Qwen2VLImageProcessor.
static struct image_rule read_rule(struct settings_scope scope) {
    const struct settings_scope size = settings_child(scope, "size");
    const bool has_least = settings_has(scope, "min_pixels");
    const bool has_most = settings_has(scope, "max_pixels");
    const size_t least =
        settings_size(has_least ? scope : size, has_least ? "min_pixels" : "shortest_edge", 3136, 1, UINT32_MAX);
    const size_t most =
        settings_size(has_most ? scope : size, has_most ? "max_pixels" : "longest_edge", 1003520, least, UINT32_MAX);
    return (struct image_rule){least, most};
}

static bool read_marks(struct layout *layout, struct settings *settings) {
    struct image_marks *marks = ARENA_NEW(settings->arena, struct image_marks, 1);
    if (!marks) {
        return FAIL_MEMORY(settings->error);
    }
    struct tokens marker;
    if (!files_encode(&marker, layout, VISION_MARKER, settings)) {
        return false;
    }
    if (marker.count != 3) {
        return FAIL(settings->error, ERROR_FILE,
                    "tokenizer.json lacks a token of " VISION_MARKER ", which images need");
    }
    for (size_t i = 0; i < marker.count; i++) {
        tokenizer_mark_control(layout->tokenizer, marker.ids[i]);
    }
    marks->start = marker.ids[0];
    marks->end = marker.ids[2];
    for (size_t i = 0; i < IMAGE_MAX_TOKENS; i++) {
        marks->pads[i] = marker.ids[1];
    }
    layout->image_marks = marks;
    return true;
}

static bool read_vision_config(struct layout *layout, struct source *source, const char *folder,
                               struct settings *settings) {
    const char *name = arena_printf(settings->arena, "%sconfig.json", folder);
    struct settings_scope config;
    struct settings_scope preprocessor;
    if (!(name || FAIL_MEMORY(settings->error)) || !files_read_config(&config, source, name, settings)) {
        return false;
    }
    if (!settings_has(config, "vision_config")) {
        return true;
    }
    if (!layout->net.backbone.ops->vision) {
        layout->why_text_only = ", since onepass runs only its text model";
        return true;
    }
    if (!read_preprocessor(&preprocessor, source, folder, settings)) {
        return false;
    }
    if (!preprocessor.object) {
        layout->why_text_only = ", since it has no preprocessor_config.json";
        return true;
    }
    vision_read_config(&layout->net.backbone, config, preprocessor);
    layout->image_rule = read_rule(preprocessor);
    layout->net.images = IMAGES_VISION_ENCODER;
    if (settings->failed) {
        error_prefix(settings->error, "the vision tower, which %s leaves out", option_name("ONEPASS_IMAGES_OFF"));
    }
    return !settings->failed;
}

bool vision_open(struct layout *layout, struct source *source, const char *folder, struct layout_options options,
                 struct settings *settings) {
    if (options.text_only) {
        layout->why_text_only =
            arena_printf(settings->arena, ", since onepass runs with %s", option_name("ONEPASS_IMAGES_OFF"));
    } else if (!read_vision_config(layout, source, folder, settings)) {
        return false;
    }
    if (layout->net.images == IMAGES_NONE && layout->prepared_images) {
        layout->net.images = IMAGES_PREPARED;
    }
    if (layout->net.images == IMAGES_NONE) {
        return true;
    }
    layout->max_image_tokens = options.max_image_tokens ? options.max_image_tokens : DEFAULT_MAX_IMAGE_TOKENS;
    settings_record(settings, "max_image_tokens",
                    options.max_image_tokens ? option_name("max_image_tokens") : "default", "%u",
                    layout->max_image_tokens);
    return read_marks(layout, settings);
}

int32_t image_pad(const struct layout *layout) {
    return layout->image_marks->pads[0];
}

// The caller has set out->ids.
static bool list_images(struct image_prefix *out, const struct decision *decision, struct image_order order,
                        struct error *error) {
    out->images = ARENA_NEW(decision->arena, const struct image *, order.count);
    out->image_count = order.count;
    out->length = out->id_count - order.count;
    for (size_t i = 0; out->images && i < order.count; i++) {
        out->images[i] = &decision->images[order.indexes ? order.indexes[i] : i];
        out->length += image_tokens(out->images[i]);
    }
    return out->images || FAIL_MEMORY(error);
}

bool image_prefix_make(struct image_prefix *out, const struct decision *decision, const struct layout *layout,
                       struct image_order order, struct error *error) {
    int32_t *ids = ARENA_NEW(decision->arena, int32_t, 3 * order.count);
    for (size_t i = 0; ids && i < order.count; i++) {
        ids[3 * i] = layout->image_marks->start;
        ids[3 * i + 1] = layout->image_marks->pads[0];
        ids[3 * i + 2] = layout->image_marks->end;
    }
    *out = (struct image_prefix){.ids = ids, .id_count = 3 * order.count};
    return (ids || FAIL_MEMORY(error)) && list_images(out, decision, order, error);
}

bool image_prefix_take(struct image_prefix *out, struct tokens *text, const struct decision *decision,
                       const struct layout *layout, struct image_order order, struct error *error) {
    size_t end = text->count;
    while (end > 0 && text->ids[end - 1] != image_pad(layout)) {
        end--;
    }
    if (end > 0 && end++ == text->count) {
        return FAIL(error, ERROR_INVALID, "The model's template has no token after an image's pad");
    }
    *out = (struct image_prefix){.ids = text->ids, .id_count = end};
    text->ids += end;
    text->count -= end;
    return list_images(out, decision, order, error);
}

const struct segment *image_write_segments(struct segment *segments, const struct segment *parent,
                                           const struct image_prefix *prefix, const struct layout *layout) {
    const int32_t *text = prefix->ids;
    for (size_t i = 0; i < prefix->image_count; i++) {
        const int32_t *pads = layout->image_marks->pads;
        const struct image *image = prefix->images[i];
        uint32_t length = 0;
        while (text[length] != pads[0]) {
            length++;
        }
        segments[0] = causal_segment(text, length, parent);
        segments[1] = causal_segment(pads, image_tokens(image), &segments[0]);
        segments[1].image = image;
        parent = &segments[1];
        segments += 2;
        text += length + 1;
    }
    if (prefix->image_count == 0) {
        return parent;
    }
    *segments = causal_segment(text, 1, parent);
    segments->worth_keeping = true;
    return segments;
}

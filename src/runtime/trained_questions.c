#include "runtime/trained_questions.h"

#include "models/catalog.h"
#include "runtime/options.h"
#include "runtime/registry.h"
#include "json/print.h"

static bool copy_json(const struct json **out, const struct json *value, struct arena *arena, struct error *error) {
    struct bytes printed = {0};
    json_print(&printed, value);
    const struct str text = bytes_move_to_arena(&printed, arena);
    *out = text.data || FAIL_MEMORY(error) ? json_parse(text, (struct json_rules){0}, arena, error) : NULL;
    return *out != NULL;
}

bool trained_questions_find(struct trained_questions *out, const char *argument, const onepass_options *options,
                            struct arena *arena, struct error *error) {
    *out = (struct trained_questions){0};
    if (!argument || catalog_find(argument)) {
        return true;
    }
    struct registry registry = {0};
    bool ok = registry_add(&registry, argument, layout_options_of(options), reporter_of(options), error);
    const struct training_record *record = ok ? registry.networks[0]->layout.training : NULL;
    if (record) {
        ok = copy_json(&out->questions, record->questions, arena, error) &&
             (!record->state || copy_json(&out->state, record->state, arena, error));
    }
    registry_close(&registry);
    return ok;
}

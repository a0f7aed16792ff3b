#include "server/http/answers/answers.h"
#include "json/print.h"

static void print_model(struct bytes *out, const char *name, const char *description, const char *release_date) {
    bytes_append(out, STR("{\"name\":"));
    json_print_string(out, str_of(name));
    bytes_append(out, STR(",\"description\":"));
    json_print_string(out, str_of(description));
    bytes_append(out, STR(",\"release_date\":"));
    json_print_string(out, str_of(release_date));
    bytes_append_char(out, '}');
}

void answer_models(struct exchange *exchange, onepass *session) {
    static const char alias[] = "jev-latest";
    struct bytes *out = &exchange->reply.body;
    bool alias_is_taken = false;
    bytes_append(out, STR("{\"models\":["));
    const onepass_model *model;
    for (size_t i = 0; (model = onepass_model_at(session, i)); i++) {
        bytes_append(out, i ? STR(",") : STR(""));
        print_model(out, model->name, model->description, model->release_date);
        alias_is_taken |= strcmp(model->name, alias) == 0;
    }
    if (!alias_is_taken) {
        model = onepass_model_at(session, 0);
        struct bytes description = {0};
        bytes_printf(&description, "Alias of %s", model->name);
        bytes_append_char(out, ',');
        print_model(out, alias, bytes_str(&description).data, model->release_date);
        bytes_free(&description);
    }
    bytes_append(out, STR("]}"));
    exchange->reply.status = 200;
}

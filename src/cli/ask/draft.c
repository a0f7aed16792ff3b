#include "cli/ask/draft.h"

#include "server/client/image_file.h"
#include "json/print.h"

bool draft_end(struct draft *draft, struct error *error) {
    if (draft->question_count == 0) {
        return true;
    }
    const char *kind = question_kind_name(draft->kind);
    if (draft->kind != QUESTION_NOUL && draft->criteria.size == 0) {
        return FAIL(error, ERROR_USAGE, "the %s \"%.*s\" needs its options after it, such as --options %s", kind,
                    STR_SHOWN(str_of(draft->instructions)),
                    draft->kind == QUESTION_CHOICE ? "billing,shipping,sales" : "low,medium,high");
    }
    struct bytes *out = &draft->questions;
    bytes_append(out, out->size ? STR(",") : STR(""));
    if (draft->id) {
        json_print_string(out, str_of(draft->id));
    } else {
        bytes_printf(out, "\"q%zu\"", draft->question_count);
    }
    bytes_printf(out, ":{\"type\":\"%s\",\"instructions\":", kind);
    json_print_string(out, str_of(draft->instructions));
    if (draft->criteria.size) {
        bytes_printf(out, draft->kind == QUESTION_SCORE ? ",\"criteria\":[%s]" : ",\"criteria\":{%s}",
                     draft->criteria.data);
    }
    bytes_append_char(out, '}');
    return !(out->failed || draft->criteria.failed) || FAIL_MEMORY(error);
}

static bool begin_question(struct draft *draft, enum question_kind kind, const char *text, struct error *error) {
    if (!draft_end(draft, error)) {
        return false;
    }
    draft->question_count++;
    draft->kind = kind;
    draft->id = NULL;
    draft->instructions = text;
    bytes_clear(&draft->criteria);
    return true;
}

bool take_choice(void *target, const char *value, struct error *error) {
    return begin_question(target, QUESTION_CHOICE, value, error);
}

bool take_score(void *target, const char *value, struct error *error) {
    return begin_question(target, QUESTION_SCORE, value, error);
}

bool take_noul(void *target, const char *value, struct error *error) {
    return begin_question(target, QUESTION_NOUL, value, error);
}

static bool has_question(const struct draft *draft, struct error *error) {
    return draft->question_count || FAIL(error, ERROR_USAGE, "it must come after its --choice, --score or --noul");
}

// `description` may be NULL.
static bool add_option(struct draft *draft, struct str name, const char *description, struct error *error) {
    if (!has_question(draft, error)) {
        return false;
    }
    if (draft->kind == QUESTION_NOUL && !description) {
        return FAIL(error, ERROR_USAGE, "a noul takes only --option true=TEXT and --option false=TEXT");
    }
    name = str_trim(name);
    if (name.size == 0) {
        return FAIL(error, ERROR_USAGE, "an option is empty");
    }
    struct bytes *out = &draft->criteria;
    bytes_append(out, out->size ? STR(",") : STR(""));
    json_print_string(out, name);
    if (description) {
        bytes_append_char(out, ':');
        json_print_string(out, str_trim(str_of(description)));
    } else if (draft->kind == QUESTION_CHOICE) {
        bytes_append(out, STR(":null"));
    }
    return true;
}

bool take_options(void *target, const char *value, struct error *error) {
    for (;; value++) {
        const struct str name = {value, strcspn(value, ",")};
        if (!add_option(target, name, NULL, error)) {
            return false;
        }
        value += name.size;
        if (!*value) {
            return true;
        }
    }
}

bool take_option(void *target, const char *value, struct error *error) {
    const struct draft *draft = target;
    const char *equals = draft->kind == QUESTION_SCORE ? NULL : strchr(value, '=');
    return equals ? add_option(target, (struct str){value, (size_t)(equals - value)}, equals + 1, error)
                  : add_option(target, str_of(value), NULL, error);
}

bool take_id(void *target, const char *value, struct error *error) {
    struct draft *draft = target;
    draft->id = value;
    return has_question(draft, error);
}

bool take_image(void *target, const char *value, struct error *error) {
    struct draft *draft = target;
    bytes_append(&draft->images, draft->images.size ? STR(",") : STR(""));
    return append_image_file(&draft->images, value, error) && (!draft->images.failed || FAIL_MEMORY(error));
}

void draft_print(struct bytes *body, const struct draft *draft, struct str state) {
    bytes_append(body, STR("{\"state\":"));
    json_print_string(body, state);
    if (draft->images.size) {
        bytes_printf(body, ",\"images\":[%s]", draft->images.data);
    }
    bytes_printf(body, ",\"questions\":{%s}}", bytes_str(&draft->questions).data);
}

void draft_free(struct draft *draft) {
    bytes_free(&draft->questions);
    bytes_free(&draft->criteria);
    bytes_free(&draft->images);
}

#include "protocol/keys.h"

#include "base/numbers.h"
#include "protocol/faults.h"
#include "protocol/images.h"

#define KIND(name) (1U << QUESTION_##name)

enum {
    IN_BODY = 0,
    ANY_KIND = KIND(CHOICE) | KIND(SCORE) | KIND(NOUL) | KIND(SET) | KIND(SPAN),
    LONGEST_KEY = 32, // longer than any known key; the rest of a sent key is not compared
};

// The keys that only some models read. A family lists its own in `own_keys`.
static const struct own_key {
    const char *name;
    unsigned kinds; // the kinds of question that may hold the key, or IN_BODY
} model_keys[] = {
    {"head_max_len", IN_BODY},
    {"independent", IN_BODY},
    {"lang", IN_BODY},
    {"lang_guess", IN_BODY},
    {"task", IN_BODY},
    {"head", KIND(SPAN)},
    {"isolated", KIND(SCORE)},
    {"labels", KIND(NOUL)},
    {"option_order", ANY_KIND},
    {"over", ANY_KIND},
    {"question", ANY_KIND},
    {"region", KIND(NOUL)},
    {"threshold", KIND(SET) | KIND(SPAN)},
};

static const char *const question_keys[] = {"type", "instructions", "criteria", NULL};
static const char *const body_keys[] = {"model", "max_len", "image", "images", "assets", "videos", NULL};

// Top-level keys that other servers read, in the form that fold() gives.
static const char *const input_keys[] = {
    "state",      "states",      "input",       "inputs",    "text",      "texts",      "content",     "context",
    "messages",   "history",     "prompt",      "system",    "examples",  "document",   "documents",   "systemprompt",
    "questions",  "question",    "instruction", "criteria",  "options",   "choices",    "levels",      "instructions",
    "imageurl",   "imageurls",   "imagebase64", "imagedata", "imagepath", "screenshot", "screenshots", "photo",
    "photos",     "video",       "videourl",    "audio",     "audios",    "audiourl",   "file",        "files",
    "attachment", "attachments", "media",       NULL};
static const char *const setting_keys[] = {
    "temperature",    "temperatures", "minconfidence", "threshold",   "thresholds", "abstain",
    "topk",           "topp",         "logitbias",     "calibration", "adapter",    "lora",
    "preset",         "layout",       "truncate",      "truncation",  "maxlength",  "maxstatetokens",
    "onpredictstart", "onpredictend", "hooks",         NULL};
// These keys of other servers are harmless when they are switched off.
static const char *const mode_keys[] = {"thinking", "think", "reasoningeffort", "strategy", "system2only", NULL};
static const char *const off_words[] = {"off", "none", "default", "auto", "single", NULL};

// Other names for a key, which no spelling distance would find. The first pair whose meaning is known applies.
static const struct {
    const char *sent;
    const char *meant;
} synonyms[] = {
    {"options", "criteria"},
    {"choices", "criteria"},
    {"levels", "criteria"},
    {"labels", "criteria"},
    {"classes", "criteria"},
    {"categories", "criteria"},
    {"rubric", "criteria"},
    {"scale", "criteria"},
    {"question", "instructions"},
    {"prompt", "instructions"},
    {"description", "instructions"},
    {"text", "instructions"},
    {"query", "instructions"},
    {"kind", "type"},
    {"options", "choices"},
    {"criteria", "choices"},
    {"options", "levels"},
    {"criteria", "levels"},
    {"choices", "levels"},
    {"levels", "choices"},
    {"id", "name"},
    {"name", "value"},
    {"label", "value"},
    {"name", "label"},
    {"value", "label"},
    {"yes", "true"},
    {"no", "false"},
    {"1", "true"},
    {"0", "false"},
};

// Returns the key in lower case and without "_" and "-", so that minConfidence equals min_confidence.
static struct str fold(char folded[LONGEST_KEY], struct str key) {
    size_t size = 0;
    for (size_t i = 0; i < min_size(key.size, LONGEST_KEY); i++) {
        const char letter = key.data[i];
        if (letter != '_' && letter != '-') {
            folded[size++] = (char)(letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter);
        }
    }
    return (struct str){folded, size};
}

static bool is_spelling_of(struct str folded, const char *known) {
    char buffer[LONGEST_KEY];
    return folded.size > 0 && folded.data[0] == known[0] && str_equal(folded, fold(buffer, str_of(known)));
}

// Returns the fewest insertions, deletions, changes and swaps of neighbours that turn one folded key into the other.
static size_t edit_distance(struct str sent, const char *known) {
    char buffers[2][LONGEST_KEY];
    const struct str a = fold(buffers[0], sent);
    const struct str b = fold(buffers[1], str_of(known));
    size_t edits[LONGEST_KEY + 1][LONGEST_KEY + 1]; // [i][j]: between a's first i letters and b's first j
    for (size_t i = 0; i <= a.size; i++) {
        for (size_t j = 0; j <= b.size; j++) {
            size_t least = i + j;
            if (i > 0 && j > 0) {
                least = min_size(edits[i - 1][j - 1] + (a.data[i - 1] != b.data[j - 1]),
                                 min_size(edits[i - 1][j], edits[i][j - 1]) + 1);
            }
            if (i > 1 && j > 1 && a.data[i - 1] == b.data[j - 2] && a.data[i - 2] == b.data[j - 1]) {
                least = min_size(least, edits[i - 2][j - 2] + 1);
            }
            edits[i][j] = least;
        }
    }
    return edits[a.size][b.size];
}

static const char *find_synonym(struct str key, const char *const *known) {
    for (size_t i = 0; i < COUNT_OF(synonyms); i++) {
        if (str_is_any_case(key, synonyms[i].sent) && str_is_among(str_of(synonyms[i].meant), known)) {
            return synonyms[i].meant;
        }
    }
    return NULL;
}

void keys_describe_unknown(struct error *error, struct str key, const char *const *known) {
    const char *nearest = known[0];
    for (size_t i = 1; known[i]; i++) {
        nearest = edit_distance(key, known[i]) < edit_distance(key, nearest) ? known[i] : nearest;
    }
    const char *synonym = find_synonym(key, known);
    error_set(error, ERROR_INVALID, "Unknown key \"%.*s\": the nearest known key is \"%s\"", STR_SHOWN(key),
              synonym ? synonym : nearest);
}

const struct json_member *keys_find_unknown(const struct json *object, const char *const *known, struct error *error) {
    for (size_t i = 0; json_is(object, JSON_OBJECT) && i < object->count; i++) {
        if (!str_is_among(object->members[i].name, known)) {
            keys_describe_unknown(error, object->members[i].name, known);
            return &object->members[i];
        }
    }
    return NULL;
}

const struct json_member *keys_find_misspelt(const struct json *object, const char *key) {
    for (size_t i = 0; i < object->count; i++) {
        const struct str sent = object->members[i].name;
        if (sent.size <= strlen(key) + 1 && edit_distance(sent, key) <= 1) {
            return &object->members[i];
        }
    }
    return NULL;
}

static const struct own_key *find_model_key(struct str name) {
    for (size_t i = 0; i < COUNT_OF(model_keys); i++) {
        if (str_is(name, model_keys[i].name)) {
            return &model_keys[i];
        }
    }
    return NULL;
}

// "question" only stands in for instructions that are absent.
static bool suits_question(const struct own_key *key, const struct question *question) {
    return (key->kinds & 1U << question->kind) &&
           !(strcmp(key->name, "question") == 0 && json_get(question->fields, "instructions"));
}

// Typed clients send a null for each field that is not set.
bool keys_is_read_in_question(const struct question *question, const struct json_member *member) {
    if (str_is_among(member->name, question_keys)) {
        return true;
    }
    const struct own_key *key = find_model_key(member->name);
    return key && (member->value.type == JSON_NULL || suits_question(key, question));
}

static bool blame_question_key(const struct question *question, struct str key, struct error *error) {
    fault_at_question(error, UNKNOWN_KEY_CODE, question->id);
    error_at_name(error, str_of(question_kind_name(question->kind)));
    error_at_name(error, key);
    return false;
}

static bool refuse_question_key(const struct question *question, struct str key, struct error *error) {
    const char *known[COUNT_OF(question_keys) + COUNT_OF(model_keys)] = {0};
    memcpy(known, question_keys, sizeof question_keys);
    for (size_t i = 0, count = COUNT_OF(question_keys) - 1; i < COUNT_OF(model_keys); i++) {
        // A model's own key is suggested only for a near miss, since the model that answers may not read it.
        if (suits_question(&model_keys[i], question) && edit_distance(key, model_keys[i].name) <= 2) {
            known[count++] = model_keys[i].name;
        }
    }
    keys_describe_unknown(error, key, known);
    if (find_model_key(key)) {
        error_prefix(error, "In this %s question", question_kind_name(question->kind));
    }
    return blame_question_key(question, key, error);
}

bool keys_check_question(const struct question *question, struct error *error) {
    for (size_t i = 0; i < question->fields->count; i++) {
        const struct json_member *member = &question->fields->members[i];
        if (!keys_is_read_in_question(question, member)) {
            return refuse_question_key(question, member->name, error);
        }
    }
    return true;
}

static bool is_empty(const struct json *value) {
    return value->type == JSON_NULL || (value->type >= JSON_STRING && value->count == 0);
}

// Returns the top-level key that `folded` is another spelling of, or NULL.
static const char *find_spelling(struct str folded) {
    for (size_t i = 0; body_keys[i]; i++) {
        if (is_spelling_of(folded, body_keys[i])) {
            return body_keys[i];
        }
    }
    for (size_t i = 0; i < COUNT_OF(model_keys); i++) {
        if (model_keys[i].kinds == IN_BODY && is_spelling_of(folded, model_keys[i].name)) {
            return model_keys[i].name;
        }
    }
    return NULL;
}

// Checks a member that nothing reads. A failure sets the error's message, and not its path.
static bool check_can_be_ignored(const struct json_member *member, const char *const *route_keys, struct error *error) {
    char buffer[LONGEST_KEY];
    const struct str folded = fold(buffer, member->name);
    const struct json *value = &member->value;
    const char *meant = find_spelling(folded);
    if (meant) {
        keys_describe_unknown(error, member->name, (const char *const[]){meant, NULL});
        return false;
    }
    if (images_occur_in(value)) {
        return FAIL(error, ERROR_INVALID, "\"%.*s\" holds an image that would not be read: send it in \"images\"",
                    STR_SHOWN(member->name));
    }
    if (str_is_among(folded, input_keys)) {
        return FAIL(error, ERROR_INVALID,
                    "\"%.*s\" would not be read: this route takes its input in \"%s\", \"%s\" and \"images\"",
                    STR_SHOWN(member->name), route_keys[0], route_keys[1]);
    }
    const bool is_off = value->type == JSON_FALSE || str_is_among(json_string(value), off_words);
    return !(str_is_among(folded, setting_keys) || (!is_off && str_is_among(folded, mode_keys))) ||
           FAIL(error, ERROR_INVALID, "\"%.*s\" could change the answer, and this server does not apply it: remove it",
                STR_SHOWN(member->name));
}

bool keys_check_body(const struct json *body, const char *const *route_keys, struct error *error) {
    for (size_t i = 0; i < body->count; i++) {
        const struct json_member *member = &body->members[i];
        if (is_empty(&member->value) || str_is_among(member->name, route_keys) ||
            str_is_among(member->name, body_keys)) {
            continue;
        }
        const struct own_key *key = find_model_key(member->name);
        if (!(key && key->kinds == IN_BODY) && !check_can_be_ignored(member, route_keys, error)) {
            error->code = UNKNOWN_KEY_CODE;
            error_at_name(error, member->name);
            return false;
        }
    }
    return true;
}

static void describe_foreign(struct error *error, const char *model, const char *key) {
    const char *meant = find_synonym(str_of(key), question_keys);
    if (meant) {
        error_set(error, ERROR_INVALID, "%s does not read \"%s\": the nearest known key is \"%s\"", model, key, meant);
    } else {
        error_set(error, ERROR_INVALID, "%s does not read \"%s\": remove it, or ask a model that does", model, key);
    }
}

bool keys_check_for_model(const struct request *request, const char *model, const char *const *own_keys,
                          struct error *error) {
    const bool is_single = request->dialect == DIALECT_SINGLE_QUESTION; // that body is itself the question
    for (const struct own_key *key = model_keys; key < model_keys + COUNT_OF(model_keys); key++) {
        if ((own_keys && str_is_among(str_of(key->name), own_keys)) ||
            (is_single && strcmp(key->name, "question") == 0)) {
            continue;
        }
        const struct json *value = key->kinds == IN_BODY || is_single ? json_get(request->fields, key->name) : NULL;
        if (value && !is_empty(value)) {
            describe_foreign(error, model, key->name);
            return fault_at_field(error, UNKNOWN_KEY_CODE, key->name);
        }
        for (size_t i = 0; key->kinds != IN_BODY && !is_single && i < request->question_count; i++) {
            if (json_get_set(request->questions[i].fields, key->name)) {
                describe_foreign(error, model, key->name);
                return blame_question_key(&request->questions[i], str_of(key->name), error);
            }
        }
    }
    return true;
}

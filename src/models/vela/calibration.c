#include "models/vela/calibration.h"

#include <math.h>

#include "base/numbers.h"
#include "template/python_text.h"

enum { MAX_LISTED = 1024 };

static double read_threshold(struct settings_scope scope, const char *key, double fallback) {
    const struct json *value = json_get_set(scope.object, key);
    double threshold = fallback;
    if ((value && !json_number(&threshold, value)) || !(threshold >= 0 && threshold <= 1)) {
        settings_refuse(scope, key, "but must be a number from 0 to 1");
    }
    return threshold;
}

static const struct json *read_list(struct settings_scope scope, const char *key, size_t most) {
    const struct json *list = json_get_set(scope.object, key);
    if (list && (list->type != JSON_ARRAY || list->count > most)) {
        settings_refuse(scope, key, "but must be a list of up to %zu items", most);
        return NULL;
    }
    return list;
}

static void read_thresholds(struct vela_calibration *calibration, struct settings_scope root) {
    const struct settings_scope scope = settings_child(root, "thresholds");
    calibration->thresholds = scope.object;
    read_threshold(scope, "set:*", NAN);
    read_threshold(scope, "span:*", NAN);
    for (size_t i = 0; scope.object && i < scope.object->count; i++) {
        const struct json_member *member = &scope.object->members[i];
        double value;
        const bool is_read = str_starts_with(member->name, "set:") || str_starts_with(member->name, "span:");
        if (i == MAX_LISTED || (is_read && !(json_number(&value, &member->value) && value >= 0 && value <= 1))) {
            settings_refuse(root, "thresholds", "but must hold up to %d numbers from 0 to 1", MAX_LISTED);
            return;
        }
    }
}

static void read_pii_rules(struct vela_calibration *calibration, struct settings_scope root) {
    calibration->pii_types = read_list(root, "pii_types", MAX_LISTED);
    const struct settings_scope rule = settings_child(root, "pii_length_rule");
    const struct json *anchors = read_list(rule, "anchors", MAX_ANCHORS);
    for (size_t i = 0; anchors && i < anchors->count; i++) {
        double length;
        double threshold;
        if (!json_number(&length, json_get(&anchors->items[i], "n_tokens")) ||
            !json_number(&threshold, json_get(&anchors->items[i], "threshold")) || !(length >= 1 && isfinite(length)) ||
            !(threshold > 0 && threshold <= 1) || (i > 0 && log(length) <= calibration->anchor_lengths[i - 1])) {
            settings_refuse(rule, "anchors", "but each needs a rising n_tokens, and a threshold above 0, up to 1");
            return;
        }
        calibration->anchor_lengths[i] = log(length);
        calibration->anchor_thresholds[i] = log(threshold);
        calibration->anchor_count++;
    }
    if (calibration->anchor_count == 0 && settings_has(root, "pii_buckets")) {
        settings_refuse(root, "pii_buckets", "which onepass cannot follow (supported: pii_length_rule)");
    }
    const struct settings_scope gate = settings_child(root, "pii_sparse_gate");
    int64_t count;
    calibration->has_gate = json_integer(&count, json_get(gate.object, "K")) && count >= 0;
    if (calibration->has_gate) {
        calibration->sparse_count = (size_t)count;
        calibration->sparse_threshold = read_threshold(gate, "t_sparse", NAN);
        calibration->probe_threshold = read_threshold(gate, "probe_threshold", 0.5);
    }
}

static void read_broad_head(struct vela_calibration *calibration, struct settings_scope root) {
    const struct settings_scope broad = settings_child(root, "broad_head");
    calibration->has_broad_head = broad.object && broad.object->count > 0;
    if (calibration->has_broad_head) {
        calibration->broad_temperature = settings_positive(broad, "temperature", SETTING_REQUIRED);
        calibration->broad_threshold = read_threshold(broad, "threshold", NAN);
        calibration->router_label_sets = read_list(broad, "router_label_sets", MAX_ANCHORS);
    }
    const struct json *labels = json_get(json_get(root.object, "halu_schema"), "labels");
    const struct json *description = json_get_set(labels, "unsupported");
    calibration->unsupported_description =
        description ? json_string(description) : STR("a claim not supported by the context");
}

void vela_calibration_read(struct vela_calibration *calibration, struct settings_scope scope) {
    const struct settings_scope temperatures = settings_child(scope, "temperature");
    for (enum question_kind kind = QUESTION_CHOICE; kind <= QUESTION_SPAN; kind++) {
        calibration->temperatures[kind] = kind == QUESTION_NOUL
                                              ? calibration->temperatures[QUESTION_CHOICE]
                                              : settings_positive(temperatures, question_kind_name(kind), 1);
    }
    read_thresholds(calibration, scope);
    read_pii_rules(calibration, scope);
    read_broad_head(calibration, scope);
    const struct settings_scope noul = settings_child(scope, "noul_calibration");
    if (noul.object && settings_flag(noul, "default", false)) {
        calibration->noul_temperature = settings_positive(noul, "T", SETTING_REQUIRED);
        if (!json_number(&calibration->noul_bias, json_get(noul.object, "b")) || !isfinite(calibration->noul_bias)) {
            settings_refuse(noul, "b", "but must be a number");
        }
    }
}

bool asks_for_unsupported(const struct question *question) {
    static const char *const aliases[] = {
        "unsupported",   "unsupportedclaim", "unsupportedspan", "notsupported", "hallucinated",
        "hallucination", "hallucinatedspan", "fabricated",      "fabrication",  NULL};
    char letters[32];
    size_t size = 0;
    struct str rest = question->options[0].name;
    while ((rest = python_skip_spaces(rest)).size > 0 && size < sizeof letters) {
        letters[size] = rest.data[0];
        size += rest.data[0] != '_' && rest.data[0] != '-';
        rest = (struct str){rest.data + 1, rest.size - 1};
    }
    return question->option_count == 1 && str_is_among_any_case((struct str){letters, size}, aliases);
}

static bool lists_all_labels(const struct json *list, const struct question *question) {
    bool is_listed = json_is(list, JSON_ARRAY);
    for (size_t label = 0; is_listed && label < question->option_count; label++) {
        is_listed = false;
        for (size_t i = 0; !is_listed && i < list->count; i++) {
            is_listed = str_equal(json_string(&list->items[i]), question->options[label].name);
        }
    }
    return is_listed;
}

static bool is_pii(const struct vela_calibration *calibration, const struct question *question) {
    return str_is(question->id, "pii") || lists_all_labels(calibration->pii_types, question);
}

bool suits_router_head(const struct vela_calibration *calibration, const struct question *question) {
    const struct json *sets = calibration->router_label_sets;
    for (size_t i = 0; sets && i < sets->count; i++) {
        if (sets->items[i].count == question->option_count && lists_all_labels(&sets->items[i], question)) {
            return true;
        }
    }
    return is_pii(calibration, question) || str_is(question->id, "halu") || str_is(question->id, "toxic") ||
           asks_for_unsupported(question);
}

bool asks_for_pii(const struct vela_calibration *calibration, const struct question *question) {
    return calibration->anchor_count > 0 && is_pii(calibration, question);
}

double pii_threshold(const struct vela_calibration *calibration, size_t tokens) {
    const double *lengths = calibration->anchor_lengths;
    const double *thresholds = calibration->anchor_thresholds;
    const double length = log((double)max_size(tokens, 1));
    size_t low = 0;
    while (low + 1 < calibration->anchor_count && lengths[low + 1] <= length) {
        low++;
    }
    if (low + 1 == calibration->anchor_count || length <= lengths[0]) {
        return exp(thresholds[low]);
    }
    const double slope = (thresholds[low + 1] - thresholds[low]) / (lengths[low + 1] - lengths[low]);
    return exp(slope * (length - lengths[low]) + thresholds[low]);
}

double listed_threshold(const struct vela_calibration *calibration, const struct question *question) {
    const bool is_set = question->kind == QUESTION_SET;
    const struct str prefix = is_set ? STR("set:") : STR("span:");
    const struct json *found = json_get(calibration->thresholds, is_set ? "set:*" : "span:*");
    for (size_t i = 0; i < calibration->thresholds->count; i++) {
        const struct str key = calibration->thresholds->members[i].name;
        if (str_starts_with(key, prefix.data) &&
            str_equal((struct str){key.data + prefix.size, key.size - prefix.size}, question->id)) {
            found = &calibration->thresholds->members[i].value;
        }
    }
    double threshold = 0;
    json_number(&threshold, found);
    return threshold;
}

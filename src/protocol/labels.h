// The two kinds of question that give each label its own probability: a set, and a span.
#pragma once

#include "base/bytes.h"
#include "types/answers.h"
#include "types/request.h"
#include "json/json.h"

enum { SET_MAX_ID_SIZE = 256 }; // it is repeated for each label

// A set is answered with a noul named "<id>.<label>" for each label. Fails if two answers would have one name.
bool labels_check_names(const struct request *request, struct arena *arena, struct error *error);

// The question's members of "answers", with commas between them.
void labels_print_nouls(struct bytes *out, const struct question *question, const struct answer *answer);

// The response's "spans", "span_heads", "sets" and "thresholds", each after a comma, where it has any.
void labels_print_details(struct bytes *out, const struct request *request, const struct answers *answers);

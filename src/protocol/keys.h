// The keys that a request may hold. A key that would be dropped is refused if it stands in a question, or if it stands
// at the top of the body and could carry input or change the answer. Other keys at the top are ignored. Lists of keys
// end with NULL.
#pragma once

#include "types/request.h"
#include "json/json.h"

#define UNKNOWN_KEY_CODE "extra_forbidden"

// Sets the message, which names the nearest of the known keys.
void keys_describe_unknown(struct error *error, struct str key, const char *const *known);

// The object's first member whose key is not known, with the message set. NULL if there is none.
const struct json_member *keys_find_unknown(const struct json *object, const char *const *known, struct error *error);

// Whether any model reads this member of a question. It needs only the question's kind and fields.
bool keys_is_read_in_question(const struct question *question, const struct json_member *member);

// Fails at the first member of a standard question that no model reads.
bool keys_check_question(const struct question *question, struct error *error);

// Checks the top of a body. `route_keys` are those that its route reads, beside the keys that all routes share. The
// first two hold its state and its questions.
bool keys_check_body(const struct json *body, const char *const *route_keys, struct error *error);

// Fails if a valid request holds another model's key. `own_keys` are those of the model that answers, or NULL.
bool keys_check_for_model(const struct request *request, const char *model, const char *const *own_keys,
                          struct error *error);

// The object's first member whose key is one typing error away from `key`, or NULL.
const struct json_member *keys_find_misspelt(const struct json *object, const char *key);

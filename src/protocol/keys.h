// Checks a request's keys. A key that nothing would read is refused if it is in a question, or if it is at the top
// level and could carry input or change the answer. Other top-level keys are ignored. Lists of keys end with NULL.
#pragma once

#include "types/request.h"
#include "json/json.h"

#define UNKNOWN_KEY_CODE "extra_forbidden"

// Sets the message, which names the nearest of the known keys.
void keys_describe_unknown(struct error *error, struct str key, const char *const *known);

// Returns the object's first member with an unknown key and sets the message, or returns NULL.
const struct json_member *keys_find_unknown(const struct json *object, const char *const *known, struct error *error);

// Returns whether any model reads this member. Only the question's kind and fields need to be set.
bool keys_is_read_in_question(const struct question *question, const struct json_member *member);

// Fails at the first member of a standard question that no model reads.
bool keys_check_question(const struct question *question, struct error *error);

// Checks the top of a body. `route_keys` are those that its route reads, beside the keys that all routes share. The
// first two hold its state and its questions.
bool keys_check_body(const struct json *body, const char *const *route_keys, struct error *error);

// Fails if a valid request holds another model's key. `own_keys` are those of the model that answers, or NULL.
bool keys_check_for_model(const struct request *request, const char *model, const char *const *own_keys,
                          struct error *error);

// Returns the object's first member whose key is one typing error away from `key`, or NULL.
const struct json_member *keys_find_misspelt(const struct json *object, const char *key);

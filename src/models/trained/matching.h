// Finds the trained question that a request's question asks. Ids and the order of options play no part. The kind and
// the options must be the same, and so must the wording, except that a choice may have none on either side.
#pragma once

#include <stdint.h>

#include "types/request.h"

struct question_match {
    size_t question;                      // its index among the trained questions
    uint8_t places[QUESTION_MAX_OPTIONS]; // where each of the asked options is in the trained question
};

// Fails with a message that lists the trained questions, unless exactly one of them matches.
bool question_match_find(struct question_match *match, const struct request *trained, const struct question *asked,
                         struct error *error);

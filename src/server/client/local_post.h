// One request to the models of this process.
#pragma once

#include <stdatomic.h>

#include "base/bytes.h"
#include "base/error.h"
#include "onepass.h"

// Replaces `response` and returns the status, or 0 with an error. It gives up soon after `*is_stopping` is set;
// `is_stopping` may be NULL.
int local_post(struct bytes *response, onepass *session, struct str body, const atomic_bool *is_stopping,
               struct error *error);

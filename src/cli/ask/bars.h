// A response as bars, for a terminal.
#pragma once

#include "base/bytes.h"
#include "types/request.h"
#include "json/json.h"

// `response` is the parsed 200 that `request` got.
void bars_print(struct bytes *out, const struct request *request, const struct json *response);

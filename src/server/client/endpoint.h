// What bench and the sweeps share as clients of any System One server.
#pragma once

#include "base/str.h"

#define ENDPOINT_ROUTE "/v1/systemone"
#define ENDPOINT_USER_AGENT "onepass/" ONEPASS_VERSION
enum { ENDPOINT_MAX_RESPONSE_SIZE = 256 << 20 };

// What goes before the route. The user's URL, or its path, may end in slashes and in the route itself.
static inline struct str endpoint_base(struct str url) {
    while (url.size && url.data[url.size - 1] == '/') {
        url.size--;
    }
    if (str_ends_with(url, ENDPOINT_ROUTE)) {
        url.size -= strlen(ENDPOINT_ROUTE);
    }
    return url;
}

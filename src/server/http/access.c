#include "server/http/access.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "base/numbers.h"
#include "base/option_names.h"
#include "server/http/cors.h"

// Compares in a time that depends only on the guess's length, and not on the key.
static bool is_key(struct str guess, struct str key) {
    volatile size_t difference = guess.size ^ key.size;
    for (size_t i = 0; i < guess.size; i++) {
        difference |= (unsigned char)(guess.data[i] ^ key.data[i % key.size]);
    }
    return difference == 0;
}

static bool check_key(const char *key, const struct http_request *request, struct reply *reply) {
    const struct str header = http_request_header(request, HEADER_AUTHORIZATION);
    size_t start = min_size(header.size, STR("bearer ").size);
    if (!str_is_any_case((struct str){header.data, start}, "bearer ")) {
        return reply_refuse(reply, 401, "This server needs an API key: send \"Authorization: Bearer KEY\"");
    }
    while (start < header.size && header.data[start] == ' ') {
        start++;
    }
    return is_key((struct str){header.data + start, header.size - start}, str_of(key)) ||
           reply_refuse(reply, 401, "The API key is wrong");
}

// Returns whether a Host header is an address or localhost, which DNS rebinding cannot redirect.
static bool is_fixed_host(struct str host) {
    if (str_starts_with(host, "[")) {
        return true;
    }
    const char *colon = memchr(host.data, ':', host.size);
    host.size = colon ? (size_t)(colon - host.data) : host.size;
    const size_t tail = min_size(host.size, STR(".localhost").size);
    char name[INET_ADDRSTRLEN + 1];
    snprintf(name, sizeof name, "%.*s", STR_SHOWN(host));
    return host.size == 0 || inet_pton(AF_INET, name, &(struct in_addr){0}) == 1 ||
           str_is_any_case(host, "localhost") ||
           str_is_any_case((struct str){host.data + host.size - tail, tail}, ".localhost");
}

// Browsers set both headers themselves. Sec-Fetch-Site also holds behind a proxy that rewrites Host.
static bool is_own_origin(const struct http_request *request) {
    const struct str origin = http_request_header(request, HEADER_ORIGIN);
    const struct str site = http_request_header(request, HEADER_FETCH_SITE);
    if (origin.size == 0 || site.size > 0) {
        return origin.size == 0 || str_is(site, "same-origin");
    }
    const size_t scheme = str_starts_with(origin, "http://") ? 7 : str_starts_with(origin, "https://") ? 8 : 0;
    return scheme > 0 && str_equal((struct str){origin.data + scheme, origin.size - scheme},
                                   http_request_header(request, HEADER_HOST));
}

bool access_check(const struct http_options *options, const struct http_request *request, struct reply *reply) {
    if (options->api_key) {
        return check_key(options->api_key, request, reply);
    }
    // A page can point its own name at loopback, and is then of the same origin.
    const struct str host = http_request_header(request, HEADER_HOST);
    if (!options->allow_no_key && !is_fixed_host(host)) {
        return reply_refuse(reply, 403,
                            "This server has no API key, so it answers only to localhost, not to \"%.*s\": start it "
                            "with a key or with %s",
                            STR_SHOWN(host), option_name("allow_no_key"));
    }
    return is_own_origin(request) || cors_allows(options, request) ||
           reply_refuse(reply, 403,
                        "This server has no API key, so it refuses web pages from origins that %s does not name",
                        option_name("cors_origins"));
}

#include "checkpoint/hub/reply.h"

enum { MAX_NUMBER_DIGITS = 18 };

void reply_quote(char out[REPLY_TEXT_SIZE], struct str text, const char *token) {
    size_t size = 0;
    for (size_t at = 0; at < text.size && size + 1 < REPLY_TEXT_SIZE;) {
        if (*token && str_starts_with((struct str){text.data + at, text.size - at}, token)) {
            out[size++] = '*';
            at += strlen(token);
        } else {
            const unsigned char c = (unsigned char)text.data[at++];
            out[size++] = (char)(c >= ' ' && c < 0x7F ? c : '?');
        }
    }
    out[size] = '\0';
}

void reply_begin_hop(struct reply *reply) {
    reply->status = 0;
    reply->etag[0] = reply->error_code[0] = reply->error_message[0] = '\0';
    reply->content_length = reply->range_start = reply->retry_after = reply->quota_reset = -1;
    reply->has_next_page = false;
    reply->next_query[0] = '\0';
}

// Parses the digits up to the text's end or to `terminator`. Returns -1 if there is anything else.
static int64_t parse_number(struct str text, char terminator) {
    int64_t value = 0;
    size_t at = 0;
    for (; at < text.size && text.data[at] != terminator; at++) {
        if (text.data[at] < '0' || text.data[at] > '9' || at == MAX_NUMBER_DIGITS) {
            return -1;
        }
        value = 10 * value + (text.data[at] - '0');
    }
    return at ? value : -1;
}

static struct str without_prefix(struct str text, const char *prefix) {
    const size_t size = str_starts_with(text, prefix) ? strlen(prefix) : 0;
    return (struct str){text.data + size, text.size - size};
}

static struct str bare_etag(struct str text) {
    text = without_prefix(without_prefix(text, "W/"), "\"");
    text.size -= text.size && text.data[text.size - 1] == '"';
    return text;
}

// Takes `<ADDRESS?QUERY>; rel="next"` from among a header's links. Only the query is kept, so that the next request
// goes where the first did, also through a mirror that passes the hub's own links on.
static void read_links(struct reply *reply, struct str links) {
    const char *end = links.data + links.size;
    for (const char *link = memchr(links.data, '<', links.size), *next; link; link = next) {
        next = memchr(link + 1, '<', (size_t)(end - link - 1));
        const char *link_end = next ? next : end;
        const char *close = memchr(link, '>', (size_t)(link_end - link));
        if (close && memmem(close, (size_t)(link_end - close), "next", strlen("next"))) {
            const char *mark = memchr(link, '?', (size_t)(close - link));
            const size_t size = mark && close - mark <= REPLY_QUERY_SIZE ? (size_t)(close - mark - 1) : 0;
            reply->has_next_page = true;
            memcpy(reply->next_query, close - size, size);
            reply->next_query[size] = '\0';
        }
    }
}

// Reads items such as `"api";r=0;t=55`, in which r is what remains of a quota and t the seconds until its renewal.
static void read_rate_limit(struct reply *reply, struct str items) {
    int64_t remaining = -1;
    int64_t seconds = -1;
    for (size_t start = 0, at = 0; at <= items.size; at++) {
        const int mark = at < items.size ? items.data[at] : ',';
        if (mark != ';' && mark != ',') {
            continue;
        }
        const struct str part = str_trim((struct str){items.data + start, at - start});
        remaining = str_starts_with(part, "r=") ? parse_number(without_prefix(part, "r="), '\0') : remaining;
        seconds = str_starts_with(part, "t=") ? parse_number(without_prefix(part, "t="), '\0') : seconds;
        if (mark == ',') {
            reply->quota_reset = remaining == 0 && seconds > reply->quota_reset ? seconds : reply->quota_reset;
            remaining = seconds = -1;
        }
        start = at + 1;
    }
}

void reply_read_header(struct reply *reply, struct str line, const char *token) {
    const char *colon = memchr(line.data, ':', line.size);
    if (!colon) {
        return;
    }
    const struct str name = {line.data, (size_t)(colon - line.data)};
    const struct str value = str_trim((struct str){colon + 1, line.size - name.size - 1});
    if (str_is_any_case(name, "x-repo-commit") && !reply->commit[0]) {
        reply_quote(reply->commit, value, "");
    } else if (str_is_any_case(name, "x-linked-etag") && !reply->linked_etag[0]) {
        reply_quote(reply->linked_etag, bare_etag(value), "");
    } else if (str_is_any_case(name, "etag")) {
        reply_quote(reply->etag, bare_etag(value), "");
    } else if (str_is_any_case(name, "x-error-code")) {
        reply_quote(reply->error_code, value, "");
    } else if (str_is_any_case(name, "x-error-message")) {
        reply_quote(reply->error_message, value, token);
    } else if (str_is_any_case(name, "x-linked-size")) {
        reply->linked_size = parse_number(value, '\0');
    } else if (str_is_any_case(name, "content-length")) {
        reply->content_length = parse_number(value, '\0');
    } else if (str_is_any_case(name, "content-range")) {
        reply->range_start = parse_number(without_prefix(value, "bytes "), '-');
    } else if (str_is_any_case(name, "retry-after")) {
        reply->retry_after = parse_number(value, '\0');
    } else if (str_is_any_case(name, "ratelimit")) {
        read_rate_limit(reply, value);
    } else if (str_is_any_case(name, "link")) {
        read_links(reply, value);
    }
}

bool reply_is_transient(const struct reply *reply) {
    return reply->status == 408 || reply->status == 429 || (reply->status >= 500 && reply->status != 501);
}

bool reply_denies_access(const struct reply *reply) {
    return reply->status == 401 || reply->status == 403 || strcmp(reply->error_code, "RepoNotFound") == 0;
}

// The hub rounds a quota's time down, so one second is added.
int64_t reply_asked_wait(const struct reply *reply) {
    return reply->status == 429 && reply->quota_reset >= 0 ? reply->quota_reset + 1 : reply->retry_after;
}

// Returns NULL if the reply is not a refusal.
static const char *cure_for_refusal(const struct reply *reply, bool sent_token) {
    if (strcmp(reply->error_code, "RevisionNotFound") == 0) {
        return "check the revision: it must be a branch, a tag or a commit of this repository";
    }
    if (strcmp(reply->error_code, "GatedRepo") == 0) {
        return sent_token ? "the model is gated: accept its terms on its page, as the user whose token is in HF_TOKEN"
                          : "the model is gated: accept its terms on its page, and set HF_TOKEN to your access token";
    }
    if (reply->status == 401 || reply->status == 403 || reply->status == 404 || reply->status == 410 ||
        reply->status == 451) {
        return sent_token
                   ? "check the model's name, and that your token (HF_TOKEN, or the saved one) is valid and may read it"
                   : "check the model's name; if it is private or gated, set HF_TOKEN to your access token";
    }
    return NULL;
}

void reply_explain(struct error *error, const struct reply *reply, const char *server, bool sent_token) {
    const char *refusal_cure = cure_for_refusal(reply, sent_token);
    const char *cure = refusal_cure                ? refusal_cure
                       : reply_is_transient(reply) ? "try again later"
                                                   : "check HF_ENDPOINT and any proxy";
    error_set(error, refusal_cure ? ERROR_HUB_REFUSED : ERROR_NETWORK, "%s %s (HTTP %ld%s%s); %s", server,
              refusal_cure ? "refused" : "failed", reply->status, reply->error_message[0] ? ": " : "",
              reply->error_message, cure);
}

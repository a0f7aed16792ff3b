#include "dataset/remote.h"

#include <curl/curl.h>
#include <math.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/descriptors.h"
#include "base/numbers.h"
#include "client/client.h"
#include "protocol/headers.h"

enum { MAX_FAILED_ATTEMPTS = 8, CONNECT_SECONDS = 10 };
static const double default_timeout_seconds = 120;
static const double first_pause = 0.05;
static const double longest_pause = 2;

static bool add_header(struct remote *remote, const char *header) {
    struct curl_slist *longer = header ? curl_slist_append(remote->headers, header) : NULL;
    remote->headers = longer ? longer : remote->headers;
    return longer != NULL;
}

bool remote_open(struct remote *remote, const atomic_bool *is_stopping, struct arena *arena, struct error *error) {
    remote->is_stopping = is_stopping;
    remote->timeout_seconds = remote->timeout_seconds > 0 ? remote->timeout_seconds : default_timeout_seconds;
    bool ok =
        curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK && add_header(remote, "Content-Type: application/json") &&
        add_header(remote, "Expect:") &&
        (!remote->api_key || add_header(remote, arena_printf(arena, "Authorization: Bearer %s", remote->api_key)));
    for (size_t i = 0; ok && i < remote->url_count; i++) {
        const struct str base = endpoint_base(str_of(remote->urls[i]));
        remote->endpoints[i] = arena_printf(arena, "%.*s" ENDPOINT_ROUTE, (int)base.size, base.data);
        ok = remote->endpoints[i] != NULL;
    }
    return ok || FAIL_MEMORY(error);
}

size_t remote_allow_threads(const struct remote *remote, size_t wanted) {
    // A thread keeps a connection to each server. libcurl adds a socket pair to wake it, and two more to connect.
    enum { CURL_DESCRIPTORS = 4, OTHER_DESCRIPTORS = 32 };
    const size_t each = remote->url_count + CURL_DESCRIPTORS;
    const size_t allowed = descriptors_allow(OTHER_DESCRIPTORS + wanted * each);
    return max_size(allowed > OTHER_DESCRIPTORS ? (allowed - OTHER_DESCRIPTORS) / each : 0, 1);
}

static size_t take_piece(char *data, size_t size, size_t count, void *context) {
    struct bytes *response = context;
    bytes_append(response, (struct str){data, size * count});
    return response->failed || response->size > ENDPOINT_MAX_RESPONSE_SIZE ? 0 : size * count;
}

// Copies the header's value if the line starts with `name`, which includes the colon.
static void take_digest(char digest[SHA256_TEXT_SIZE], struct str line, struct str name) {
    if (line.size > name.size && str_is_any_case((struct str){line.data, name.size}, name.data)) {
        const struct str value = str_trim((struct str){line.data + name.size, line.size - name.size});
        snprintf(digest, SHA256_TEXT_SIZE, "%.*s", (int)value.size, value.data);
        digest[strspn(digest, "0123456789abcdef")] = '\0';
    }
}

static size_t take_header(char *data, size_t size, size_t count, void *context) {
    struct remote_reply *reply = context;
    const struct str line = {data, size * count};
    take_digest(reply->fingerprint, line, STR(FINGERPRINT_HEADER ":"));
    take_digest(reply->setup, line, STR(SETUP_HEADER ":"));
    return line.size;
}

static int should_abort(void *context, curl_off_t down_total, curl_off_t down, curl_off_t up_total, curl_off_t up) {
    (void)down_total, (void)down, (void)up_total, (void)up;
    return *((struct remote *)context)->is_stopping;
}

static CURL *new_connection(struct remote *remote) {
    CURL *curl = curl_easy_init();
    if (curl) {
        curl_easy_setopt(curl, CURLOPT_HTTPHEADER, remote->headers);
        curl_easy_setopt(curl, CURLOPT_USERAGENT, ENDPOINT_USER_AGENT);
        curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
        curl_easy_setopt(curl, CURLOPT_MAXCONNECTS, (long)remote->url_count);
        curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
        curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)ceil(1000 * fmin(remote->timeout_seconds, 1e6)));
        curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_piece);
        curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header);
        curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, should_abort);
        curl_easy_setopt(curl, CURLOPT_XFERINFODATA, remote);
        curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    }
    return curl;
}

// Picks servers round robin, and skips those that have just failed unless all have.
static size_t next_server(struct remote *remote) {
    size_t server = remote->turn++ % remote->url_count;
    for (size_t tried = 1; tried < remote->url_count && remote->backoff_until[server] > clock_now(); tried++) {
        server = (server + 1) % remote->url_count;
    }
    return server;
}

static int post_once(struct remote_reply *reply, CURL *curl, const char *endpoint, struct str body,
                     struct error *error) {
    bytes_clear(&reply->body);
    reply->fingerprint[0] = reply->setup[0] = '\0';
    curl_easy_setopt(curl, CURLOPT_URL, endpoint);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.data);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)body.size);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reply->body);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, reply);
    const CURLcode code = curl_easy_perform(curl);
    long status = 0;
    if (code == CURLE_OK && curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status) == CURLE_OK) {
        error_set(error, ERROR_NETWORK, "%s keeps answering %ld", endpoint, status);
    } else {
        error_set(error, ERROR_NETWORK, "no answer from %s: %s", endpoint, curl_easy_strerror(code));
    }
    return (int)status;
}

int remote_post(struct remote_reply *reply, struct remote *remote, size_t server, void **connection, struct str body,
                struct error *error) {
    if (!*connection && !(*connection = new_connection(remote))) {
        return FAIL_MEMORY(error);
    }
    const double start_time = clock_now();
    size_t unreached = 0;
    size_t failures = 0;
    for (int attempt = 0;; attempt++) {
        reply->server = server == ANY_SERVER ? next_server(remote) : server;
        const int status = post_once(reply, *connection, remote->endpoints[reply->server], body, error);
        if (status != 0 && status != 408 && status != 429 && status < 500) {
            remote->last_answer_time = clock_now();
            return status;
        }
        remote->backoff_until[reply->server] = clock_now() + longest_pause;
        const bool is_late = clock_now() > fmax(remote->last_answer_time, start_time) + remote->timeout_seconds;
        // The request itself may cause a 500 or a 504, and then no wait would help.
        if ((status == 500 || status == 504) && (++failures == MAX_FAILED_ATTEMPTS || is_late)) {
            return status;
        }
        const bool is_wrong_address = remote->last_answer_time == 0 && status == 0 && ++unreached == remote->url_count;
        if (is_wrong_address || *remote->is_stopping || is_late) {
            return 0;
        }
        usleep((useconds_t)(1e6 * fmin(ldexp(first_pause, attempt), longest_pause)));
    }
}

void remote_disconnect(void *connection) {
    curl_easy_cleanup(connection);
}

void remote_close(struct remote *remote) {
    curl_slist_free_all(remote->headers);
}

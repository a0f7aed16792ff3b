// The functions of include/onepass.h. They convert the caller's structs, which may come from another version of the
// header, and leave the work to runtime/session.c and runtime/call.c.
#include "onepass.h"

#include <stdio.h>

#include "base/numbers.h"
#include "runtime/call.h"
#include "runtime/options.h"
#include "runtime/session.h"

enum { MAX_STRUCT_SIZE = 4096 };

// Copies a caller's struct, which starts with its size, into ours. Members that the caller's version lacks become zero.
// Fails if the caller set a member that our version lacks.
static bool read_sized_struct(void *ours, size_t our_size, const void *theirs, const char *name, struct error *error) {
    memset(ours, 0, our_size);
    if (!theirs) {
        return true;
    }
    const size_t their_size = *(const size_t *)theirs;
    if (their_size < sizeof(size_t) || their_size > MAX_STRUCT_SIZE) {
        return FAIL(error, ERROR_USAGE, "%s.size must be set to sizeof(%s)", name, name);
    }
    for (size_t i = our_size; i < their_size; i++) {
        if (((const char *)theirs)[i]) {
            return FAIL(error, ERROR_USAGE, "%s sets a member that libonepass " ONEPASS_VERSION " lacks", name);
        }
    }
    memcpy(ours, theirs, min_size(our_size, their_size));
    return true;
}

const char *onepass_version(void) {
    return ONEPASS_VERSION;
}

onepass *onepass_open(const onepass_options *options, onepass_error *error) {
    struct error fault = {0};
    onepass_options known;
    const bool is_readable = read_sized_struct(&known, sizeof known, options, "onepass_options", &fault);
    onepass *session = is_readable ? session_open(&known, &fault) : NULL;
    if (error) {
        error->status = session ? ONEPASS_OK : status_of(&fault);
        snprintf(error->message, sizeof error->message, "%s", session ? "" : fault.message);
    }
    return session;
}

void onepass_close(onepass *session) {
    session_close(session);
}

const onepass_model *onepass_model_at(const onepass *session, size_t index) {
    return index < session->registry.served_count ? &session->setup->models[index] : NULL;
}

const char *onepass_fatal_error(const onepass *session) {
    return engine_fatal_error(session->engine);
}

void onepass_get_cache_stats(onepass *session, onepass_cache_stats *stats) {
    onepass_cache_stats all = session_cache_stats(session);
    all.size = stats->size;
    memcpy(stats, &all, min_size(stats->size, sizeof all));
}

void onepass_reset_cache(onepass *session) {
    engine_cache_reset(session->engine);
    image_store_clear(&session->images);
}

_Static_assert(ONEPASS_SIZE_BUCKETS == HISTOGRAM_BUCKETS, "the buckets are copied as they are");

static onepass_sizes sizes_of(const struct size_histogram *histogram) {
    onepass_sizes sizes = {.sum = histogram->sum};
    memcpy(sizes.buckets, histogram->buckets, sizeof sizes.buckets);
    return sizes;
}

void onepass_get_load_stats(onepass *session, onepass_load_stats *stats) {
    const struct scheduler_stats load = engine_load(session->engine);
    const onepass_load_stats all = {
        .size = stats->size,
        .queued_requests = load.jobs,
        .queued_tokens = load.waiting_tokens,
        .queued_seconds = load.seconds,
        .devices = session->devices.count,
        .busy_seconds = load.busy_seconds,
        .pass_tokens = sizes_of(&load.batch_tokens),
        .pass_requests = sizes_of(&load.batch_jobs),
        .nested_passes = load.nested_batches,
    };
    memcpy(stats, &all, min_size(stats->size, sizeof all));
}

bool onepass_is_full(onepass *session) {
    return engine_is_full(session->engine);
}

onepass_call *onepass_submit(onepass *session, const onepass_request *request) {
    struct error error;
    onepass_request known;
    const bool is_readable = read_sized_struct(&known, sizeof known, request, "onepass_request", &error);
    return call_submit(session, &known, is_readable ? NULL : &error);
}

const onepass_response *onepass_wait(onepass_call *call, double timeout_seconds) {
    return call_wait(call, timeout_seconds);
}

void onepass_cancel(onepass_call *call) {
    call_cancel(call);
}

void onepass_release(onepass_call *call) {
    if (call) {
        call_free(call);
    }
}

char *onepass_ask(onepass *session, const char *json, int *status) {
    const onepass_request request = {.size = sizeof request, .json = json, .json_size = json ? strlen(json) : 0};
    onepass_call *call = onepass_submit(session, &request);
    const onepass_response *response = call ? onepass_wait(call, -1) : NULL;
    char *copy = response ? strdup(response->json) : NULL;
    if (status) {
        *status = copy ? response->status : 500;
    }
    onepass_release(call);
    return copy;
}

#include "server/client/local_post.h"

static const double stop_check_seconds = 0.1;

int local_post(struct bytes *response, onepass *session, struct str body, const atomic_bool *is_stopping,
               struct error *error) {
    const onepass_request request = {.size = sizeof request, .json = body.data, .json_size = body.size};
    onepass_call *call = onepass_submit(session, &request);
    if (!call) {
        return FAIL_MEMORY(error);
    }
    const onepass_response *ended = NULL;
    while (!ended && !(is_stopping && *is_stopping)) {
        ended = onepass_wait(call, stop_check_seconds);
    }
    int status = 0;
    if (ended) {
        bytes_clear(response);
        bytes_append(response, (struct str){ended->json, ended->json_size});
        status = response->failed ? FAIL_MEMORY(error) : ended->status;
    } else {
        error_set(error, ERROR_CANCELLED, "the request was cancelled");
    }
    onepass_release(call);
    return status;
}

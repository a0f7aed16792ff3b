#include "server/http/exchange.h"

#include <math.h>
#include <sched.h>

#include "base/clock.h"

// Waking a sleeping thread can take a tenth of a GPU's whole answer. So while answers come this quickly, a few threads
// wait for theirs awake.
static const double QUICK_SECONDS = 3e-3;
enum { MAX_AWAKE = 2 };

static void signal_done(void *context) {
    os_event_signal(((const struct exchange *)context)->done_event);
}

static void wait_awake(struct service *service, struct pollfd *watched, size_t count) {
    if (!service->answers_are_quick) {
        return;
    }
    if (service->threads_awake++ < MAX_AWAKE) {
        for (const double until = clock_now() + QUICK_SECONDS; poll(watched, count, 0) == 0 && clock_now() < until;) {
            sched_yield();
        }
    }
    service->threads_awake--;
}

// A client that has left and one that has only closed its sending side, as `nc -N` does, look the same until we write.
// So we send what every response begins with: the first answers with a reset, and the second gets the rest later.
static bool await_call(struct exchange *exchange) {
    struct pollfd watched[] = {{.fd = exchange->done_event, .events = POLLIN},
                               {.fd = exchange->socket, .events = OS_POLL_PEER_CLOSED}};
    wait_awake(exchange->service, watched, 2);
    for (;;) {
        poll_until(watched, 2, INFINITY);
        if (watched[0].revents) {
            os_event_clear(exchange->done_event);
            return true;
        }
        const double time = clock_now() + exchange->service->options.upload_seconds;
        if (watched[1].revents != OS_POLL_PEER_CLOSED ||
            !socket_send(exchange->socket, STR(REPLY_OPENING), STR(""), time)) {
            return false;
        }
        exchange->opening_sent = true;
        watched[1].events = 0; // a reset is reported unasked
    }
}

// NULL if no model has the name, which may be NULL itself.
static const char *fingerprint_of(const onepass *session, const char *name) {
    const onepass_model *model;
    for (size_t i = 0; name && (model = onepass_model_at(session, i)); i++) {
        if (strcmp(model->name, name) == 0) {
            return model->fingerprint;
        }
    }
    return NULL;
}

void exchange_decide(struct exchange *exchange, onepass *session, onepass_request request) {
    request.size = sizeof request;
    request.on_done = signal_done;
    request.context = exchange;
    struct reply *reply = &exchange->reply;
    exchange->service->waiting_connections++;
    reply->call = onepass_submit(session, &request);
    if (!reply->call) {
        reply_out_of_memory(reply);
    } else if (await_call(exchange)) {
        reply->response = onepass_wait(reply->call, -1);
        reply->status = reply->response->status;
        reply->fingerprint = fingerprint_of(session, reply->response->model);
        if (reply->status == 200) {
            exchange->service->answers_are_quick = reply->response->inference_seconds < QUICK_SECONDS;
        }
    } else {
        onepass_cancel(reply->call);
        exchange->client_left = true;
    }
    exchange->service->waiting_connections--;
}

bool exchange_check_available(struct exchange *exchange, const onepass *session) {
    const char *fatal_error = session ? onepass_fatal_error(session) : NULL;
    if (fatal_error) {
        service_stop(exchange->service);
        return reply_refuse(&exchange->reply, 503, "%s", fatal_error);
    }
    if (exchange->service->stopping) {
        return reply_refuse(&exchange->reply, 503, "The server is shutting down");
    }
    return session || reply_refuse(&exchange->reply, 503, "The model is still loading: wait for GET /ready");
}

// One request's way through the library: wire, family, engine, family, wire.
#include "api/call.h"

#include <math.h>
#include <stdlib.h>

#include "api/options.h"
#include "base/clock.h"
#include "protocol/faults.h"

static bool advance(void *context, struct plan *next, const float *readouts, struct error *error) {
    struct part *part = context;
    if (!part->decision.has_rounds) { // call_print_response runs `finish`, so that the device need not wait for it
        *next = (struct plan){0};
        return true;
    }
    const bool ok = part->model->family->finish(&part->decision, &part->model->layout, readouts, error);
    *next = part->decision.plan;
    return ok;
}

static void end_part(void *context) {
    onepass_call *call = ((struct part *)context)->call;
    if (--call->open_parts == 0 && call->on_done) {
        call->on_done(call->context);
    }
}

static void init_parts(onepass_call *call, struct part *parts, size_t count) {
    call->parts = parts;
    call->part_count = count;
    call->open_parts = count;
    for (struct part *part = parts; part < parts + count; part++) {
        part->call = call;
        job_init(&part->job);
        part->job.advance = advance;
        part->job.on_end = end_part;
        part->job.context = part;
    }
}

static bool read_envelope(onepass_call *call, const onepass_request *request, struct error *error) {
    if (!(request->deadline_seconds >= 0)) {
        return FAIL(error, ERROR_USAGE, "The deadline must not be negative.");
    }
    const struct str theirs = {request->json, request->json ? request->json_size : 0};
    const struct str body = {arena_copy(&call->arena, theirs), theirs.size};
    if (!body.data) {
        return FAIL_MEMORY(error);
    }
    const struct registry *registry = &call->session->registry;
    unsigned dialects = 0;
    for (size_t i = 0; i < registry->served_count; i++) {
        dialects |= DIALECT_BIT(registry->served[i].family->dialect);
    }
    const bool is_valid = envelope_read(&call->envelope, request->route, body, dialects, &call->arena, error);
    const struct request *first = call->envelope.requests;
    // Only the standard dialect puts a fault of the body before an unknown model.
    if (!is_valid && first->dialect == DIALECT_STANDARD) {
        return false;
    }
    call->served = registry_find(registry, first);
    if (!call->served && envelope_wants_default_model(&call->envelope)) {
        call->served = registry->served;
    }
    return call->served ? is_valid : registry_refuse_model(registry, first, error);
}

static bool prepare_part(struct part *part, const struct request *request, struct attachments attachments,
                         struct error *error) {
    const onepass_call *call = part->call;
    const char *code = fault_miscounted(error, "question", request->question_count, call->session->max_questions);
    if (code) {
        return fault_at_field(error, code, "questions");
    }
    if (!registry_route(&part->route, call->served, request, error)) {
        return false;
    }
    part->job.model = call->served->networks[part->route.variant];
    part->model = call->session->registry.networks[part->job.model];
    return model_prepare(&part->decision, &part->images, part->model, request, attachments, &part->arena, error);
}

// Every part is checked before any is queued. The call has its parts even after a failure.
static bool prepare(onepass_call *call, const onepass_request *request, struct error *error) {
    if (!read_envelope(call, request, error)) {
        return false;
    }
    const size_t count = call->envelope.count;
    struct part *parts = count > 1 ? ARENA_NEW(&call->arena, struct part, count) : &call->lone_part;
    if (!parts) {
        return FAIL_MEMORY(error);
    }
    init_parts(call, parts, count);
    call->parsed_time = clock_now();
    for (size_t i = 0; i < count; i++) {
        if (!prepare_part(&parts[i], &call->envelope.requests[i],
                          (struct attachments){request->attachments, request->attachment_count}, error)) {
            envelope_blame(&call->envelope, i, error);
            return false;
        }
    }
    call->deadline = call->start_time +
                     (request->deadline_seconds > 0 ? request->deadline_seconds : call->session->deadline_seconds);
    for (size_t i = 0; i < count; i++) {
        if (!images_decode(&parts[i].images, parts[i].decision.request, &parts[i].model->layout, &call->session->images,
                           call->deadline, error)) {
            envelope_blame(&call->envelope, i, error);
            return false;
        }
    }
    return true;
}

// For the parts from `first` on, which never reached the engine.
static void end_unqueued(onepass_call *call, size_t first, const struct error *error) {
    for (size_t i = first; i < call->part_count; i++) {
        call->parts[i].job.error = *error;
        job_announce_end(&call->parts[i].job);
    }
}

// The last first, so that no worker starts on a part that is about to go.
static void cancel_parts(onepass_call *call, size_t count) {
    while (count > 0) {
        engine_cancel(call->session->engine, &call->parts[--count].job);
    }
}

static void queue_parts(onepass_call *call) {
    call->queued_time = clock_now();
    for (size_t i = 0; i < call->part_count; i++) {
        struct job *job = &call->parts[i].job;
        job->plan = call->parts[i].decision.plan;
        job->deadline = call->deadline;
        job->skips_queue_limit = i > 0;
        engine_submit(call->session->engine, job);
        if (call->part_count == 1 || !job_wait(job, 0) || job->error.kind == ERROR_NONE) {
            continue;
        }
        cancel_parts(call, i);
        // A batch that has only itself in its way will do no better on another try.
        if (i > 0 && job->error.kind == ERROR_OVERLOADED && !call->parts->job.came_behind_others) {
            error_set(&job->error, ERROR_DEADLINE,
                      "Only %zu of the %zu states would be answered by the deadline. Send fewer at once, or raise "
                      "--deadline.",
                      i, call->part_count);
        }
        end_unqueued(call, i + 1, &job->error);
        return;
    }
}

onepass_call *onepass_submit(onepass *session, const onepass_request *request) {
    onepass_call *call = calloc(1, sizeof *call);
    if (!call) {
        return NULL;
    }
    call->session = session;
    call->start_time = clock_now();
    call->envelope.requests = &call->envelope.first;

    struct error error;
    onepass_request known;
    const bool readable = read_sized_struct(&known, sizeof known, request, "onepass_request", &error);
    call->on_done = known.on_done;
    call->context = known.context;
    if (readable && prepare(call, &known, &error)) {
        queue_parts(call);
        if (call->parts->images.has_decoded) { // for the next image, while the device works on this one
            image_store_vacate_staging(&session->images);
        }
        return call;
    }
    if (!call->parts) {
        init_parts(call, &call->lone_part, 1);
    }
    end_unqueued(call, 0, &error);
    return call;
}

const onepass_response *onepass_wait(onepass_call *call, double timeout_seconds) {
    const double time = timeout_seconds >= 0 ? clock_now() + timeout_seconds : INFINITY;
    for (size_t i = 0; i < call->part_count; i++) {
        if (!job_wait(&call->parts[i].job, time)) {
            return NULL;
        }
    }
    for (size_t i = 0; i < call->part_count; i++) {
        images_release(&call->parts[i].images); // a slow reader of the response holds no pixels
    }
    if (call->response.status == 0) {
        call_print_response(call);
    }
    return &call->response;
}

void onepass_cancel(onepass_call *call) {
    cancel_parts(call, call->part_count);
}

void onepass_release(onepass_call *call) {
    if (!call) {
        return;
    }
    onepass_cancel(call);
    for (size_t i = 0; i < call->part_count; i++) {
        job_destroy(&call->parts[i].job);
        images_release(&call->parts[i].images);
        arena_free(&call->parts[i].arena);
    }
    bytes_free(&call->body);
    arena_free(&call->arena);
    free(call);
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

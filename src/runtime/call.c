#include "runtime/call.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/interrupt.h"
#include "base/numbers.h"
#include "base/option_names.h"
#include "models/common/extras.h"
#include "protocol/envelope.h"
#include "protocol/faults.h"
#include "runtime/session.h"

// A part is one request of a call. A call to the batch route has one part for each state.
struct part {
    onepass_call *call;
    struct route route;
    const struct model *model; // the network that answers
    struct arena arena;        // separate, since two devices may finish two parts at once
    struct call_images images;
    struct decision decision;
    struct job job;
};

struct onepass_call {
    onepass *session;
    const struct setup *setup;
    const struct served_model *served;
    struct arena arena;
    struct envelope envelope;
    struct part *parts; // one for each of the envelope's requests; `lone_part` unless there are several
    size_t part_count;
    struct part lone_part;
    atomic_size_t open_parts;
    size_t charge; // to the session's preparation budget
    double start_time;
    double deadline;
    double parsed_time; // this time and the next are 0 if the call ended earlier
    double queued_time;
    void (*on_done)(void *context);
    void *context;
    struct bytes body;
    onepass_response response; // the status is 0 until the response is printed
};

// ---- Submitting

static bool advance(void *context, struct plan *next, const float *readouts, struct error *error) {
    struct part *part = context;
    if (!part->decision.has_rounds) { // print_response runs `finish`, so that the device need not wait for it
        *next = (struct plan){0};
        return true;
    }
    const bool ok = part->model->family->finish(&part->decision, &part->model->layout, readouts, error);
    *next = part->decision.plan;
    return ok;
}

static void end_part(void *context) {
    onepass_call *call = ((struct part *)context)->call;
    if (--call->open_parts > 0) {
        return;
    }
    preparation_refund(&call->session->preparation, call->charge);
    if (call->on_done) {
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

static bool prepare_prompts(onepass_call *call, const onepass_request *request, struct error *error) {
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
    const struct attachments attachments = {request->attachments, request->attachment_count};
    struct body_totals totals = {0};
    size_t label_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        struct part *part = &parts[i];
        if (!interrupt_check(error) || !prepare_part(part, &call->envelope.requests[i], attachments, error) ||
            !body_check_labels(&label_bytes, &part->decision, error) ||
            (count > 1 && !body_totals_add(&totals, &part->decision, &part->images, &part->model->layout, error))) {
            envelope_blame(&call->envelope, i, error);
            return false;
        }
    }
    return true;
}

static bool prepare_within_budget(onepass_call *call, const onepass_request *request, struct error *error) {
    struct preparation_budget *budget = &call->session->preparation;
    if (!preparation_begin(&call->charge, budget, request->json_size, error)) {
        return false;
    }
    const bool ok = prepare_prompts(call, request, error);
    size_t held = arena_size(&call->arena);
    for (size_t i = 0; i < call->part_count; i++) {
        held += arena_size(&call->parts[i].arena);
    }
    preparation_end(&call->charge, budget, held);
    return ok;
}

static void set_job_times(struct job *job, const onepass_call *call, const onepass_request *request) {
    job->deadline = call->deadline;
    job->hang_up_time = request->patience_seconds > 0 ? call->start_time + request->patience_seconds : 0;
}

// Decoding an image can take as long as a GPU's answer, so under overload a request is refused before that.
static bool has_time_for_images(onepass_call *call, const onepass_request *request, struct error *error) {
    const struct part *part = call->parts;
    bool has_only_pixels = call->part_count == 1 && part->images.count > 0;
    for (size_t i = 0; i < part->images.count; i++) {
        has_only_pixels &= !part->images.origins[i].prepared;
    }
    if (!has_only_pixels) {
        return true;
    }
    struct job job = {.model = part->job.model};
    set_job_times(&job, call, request);
    if (!engine_has_time_for_images(call->session->engine, &job, part->images.images, part->images.count)) {
        *error = job.error;
        return false;
    }
    return true;
}

// Checks every part before any image is decoded, and any part is queued.
static bool prepare(onepass_call *call, const onepass_request *request, struct error *error) {
    call->deadline = call->start_time +
                     (request->deadline_seconds > 0 ? request->deadline_seconds : call->session->deadline_seconds);
    interrupt_begin((struct interrupt){request->should_stop, request->context, call->deadline});
    bool ok = prepare_within_budget(call, request, error) && has_time_for_images(call, request, error);
    for (size_t i = 0; ok && i < call->part_count; i++) {
        struct part *part = &call->parts[i];
        ok = images_decode(&part->images, part->decision.request, &part->model->layout, &call->session->images, error);
        if (!ok) {
            envelope_blame(&call->envelope, i, error);
        }
    }
    interrupt_end();
    return ok;
}

// Ends the parts from `first` on, which never reached the engine.
static void end_unqueued(onepass_call *call, size_t first, const struct error *error) {
    for (size_t i = first; i < call->part_count; i++) {
        call->parts[i].job.error = *error;
        job_announce_end(&call->parts[i].job);
    }
}

// Cancels the last part first, so that no worker starts a part that is about to be cancelled.
static void cancel_parts(onepass_call *call, size_t count) {
    while (count > 0) {
        engine_cancel(call->session->engine, &call->parts[--count].job);
    }
}

static void queue_parts(onepass_call *call, const onepass_request *request) {
    call->queued_time = clock_now();
    for (size_t i = 0; i < call->part_count; i++) {
        struct job *job = &call->parts[i].job;
        job->plan = call->parts[i].decision.plan;
        set_job_times(job, call, request);
        job->next_part = i + 1 < call->part_count ? &call->parts[i + 1].job : NULL;
    }
    engine_submit(call->session->engine, &call->parts->job);
}

onepass_call *call_submit(onepass *session, const onepass_request *request, const struct error *refusal) {
    onepass_call *call = calloc(1, sizeof *call);
    if (!call) {
        return NULL;
    }
    call->session = session;
    call->setup = session->setup;
    call->start_time = clock_now();
    call->envelope.requests = &call->envelope.first;

    call->on_done = request->on_done;
    call->context = request->context;

    struct error error;
    if (!refusal && prepare(call, request, &error)) {
        queue_parts(call, request);
        if (call->parts->images.has_decoded) { // frees a block for the next image while the device works
            image_store_vacate_staging(&session->images);
        }
        return call;
    }
    if (!call->parts) {
        init_parts(call, &call->lone_part, 1);
    }
    end_unqueued(call, 0, refusal ? refusal : &error);
    return call;
}

// ---- Printing the response

static double end_time(const onepass_call *call) {
    double time = 0;
    for (size_t i = 0; i < call->part_count; i++) {
        time = fmax(time, call->parts[i].job.end_time);
    }
    return time;
}

// A stage that was not finished lasts until the call's end.
static void time_stages(onepass_call *call) {
    onepass_response *response = &call->response;
    double *const stages[] = {&response->parse_seconds, &response->prepare_seconds, &response->queue_seconds,
                              &response->device_seconds};
    const double ends[] = {call->parsed_time, call->queued_time, call->parts->job.start_time, 0};
    const double call_end = end_time(call);
    double time = call->start_time;
    for (size_t i = 0; i < COUNT_OF(stages); i++) {
        const double end = fmax(ends[i] > 0 ? ends[i] : call_end, time);
        *stages[i] = end - time;
        time = end;
    }
}

// Returns the part whose error the call reports, or NULL. A cancelled part is reported only if no other part failed.
static struct part *failed_part(onepass_call *call) {
    struct part *cancelled = NULL;
    for (struct part *part = call->parts; part < call->parts + call->part_count; part++) {
        if (part->job.error.kind == ERROR_CANCELLED) {
            cancelled = part;
        } else if (part->job.error.kind != ERROR_NONE) {
            return part;
        }
    }
    return cancelled;
}

// A request with "x_network": true is told which weights answered it. `onepass eval --fit` fits each network apart.
static bool add_network(struct part *part, const char *fingerprint) {
    struct decision *decision = &part->decision;
    if (!json_is(json_get(decision->request->fields, "x_network"), JSON_TRUE)) {
        return true;
    }
    const char *json = arena_printf(decision->arena, "{\"variant\":\"%s\",\"fingerprint\":\"%s\"}",
                                    part->route.name ? part->route.name : "", fingerprint);
    return json && extras_add_json(&decision->answers.extras, decision->arena, "network", str_of(json));
}

static bool complete_answers(struct part *part) {
    const onepass_call *call = part->call;
    const onepass *session = call->session;
    const struct family *family = part->model->family;
    struct decision *decision = &part->decision;
    if (!decision->has_rounds &&
        !family->finish(decision, &part->model->layout, part->job.readouts, &part->job.error)) {
        return false;
    }
    const size_t served = (size_t)(call->served - session->registry.served);
    calibrations_apply(&decision->answers, &call->setup->calibrations, served, part->route.variant, decision->request);
    if (!add_network(part, part->model->fingerprint)) {
        return FAIL_MEMORY(&part->job.error);
    }
    return protocol_check_finite(decision->request, &decision->answers, &part->job.error) &&
           (!session->extras || !family->add_extras ||
            family->add_extras(decision, &part->model->layout, &part->route) || FAIL_MEMORY(&part->job.error));
}

static struct outcome outcome_of(const struct part *part, double seconds) {
    const onepass_call *call = part->call;
    return (struct outcome){
        .request = &call->envelope.requests[part - call->parts],
        .answers = &part->decision.answers,
        .error = part->job.error.kind == ERROR_NONE ? NULL : &part->job.error,
        .model = call->served ? call->served->name : NULL,
        .repository = call->served && call->served->known ? call->served->known->repository : NULL,
        .max_len = part->model ? part->model->layout.net.max_path : 0,
        .seconds = seconds,
    };
}

// Runs on the thread that waits for the call, so that the worker can go straight back to its device.
static void print_response(onepass_call *call) {
    static const char no_memory[] = "{\"detail\":{\"error_type\":\"internal_error\",\"message\":\"out of memory\"}}";
    const double print_start = clock_now();
    onepass_response *response = &call->response;
    response->inference_seconds = end_time(call) - call->start_time;
    const struct part *failed = failed_part(call);
    size_t label_bytes = 0;
    for (struct part *part = call->parts; !failed && part < call->parts + call->part_count; part++) {
        const bool ok = complete_answers(part) && body_check_labels(&label_bytes, &part->decision, &part->job.error);
        failed = ok ? NULL : part;
    }
    struct outcome outcomes[BATCH_MAX_STATES];
    outcomes[0] = outcome_of(failed ? failed : call->parts, response->inference_seconds);
    for (size_t i = 1; !failed && i < call->part_count; i++) {
        outcomes[i] = outcome_of(&call->parts[i], response->inference_seconds);
    }
    const int status = envelope_print(&call->body, &call->envelope, outcomes);
    const struct str json = call->body.failed ? str_of(no_memory) : bytes_str(&call->body);
    response->status = call->body.failed ? 500 : status;
    response->error_type = call->body.failed ? "internal_error"
                           : failed          ? protocol_error_type_of(&failed->job.error)
                                             : NULL;
    response->json = json.data;
    response->json_size = json.size;
    response->model = outcomes->model;
    response->model_info = call->served ? &call->setup->models[call->served - call->session->registry.served] : NULL;
    for (size_t i = 0; response->status == 200 && i < call->part_count; i++) {
        response->question_count += outcomes[i].request->question_count;
        response->input_tokens += outcomes[i].answers->input_tokens;
        for (size_t question = 0; question < outcomes[i].request->question_count; question++) {
            response->review_count += outcomes[i].answers->items[question].needs_review;
        }
    }
    time_stages(call);
    response->print_seconds = clock_now() - print_start;
}

const onepass_response *call_wait(onepass_call *call, double timeout_seconds) {
    const double time = timeout_seconds >= 0 ? clock_now() + timeout_seconds : INFINITY;
    for (size_t i = 0; i < call->part_count; i++) {
        if (!job_wait(&call->parts[i].job, time)) {
            return NULL;
        }
    }
    for (size_t i = 0; i < call->part_count; i++) {
        images_release(&call->parts[i].images); // so that a slow reader of the response holds no pixels
    }
    if (call->response.status == 0) {
        print_response(call);
    }
    return &call->response;
}

void call_cancel(onepass_call *call) {
    cancel_parts(call, call->part_count);
}

void call_free(onepass_call *call) {
    call_cancel(call);
    for (size_t i = 0; i < call->part_count; i++) {
        job_destroy(&call->parts[i].job);
        images_release(&call->parts[i].images);
        arena_free(&call->parts[i].arena);
    }
    bytes_free(&call->body);
    arena_free(&call->arena);
    free(call);
}

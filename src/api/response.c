// An ended call's response: its body, its counts and its times.
#include <math.h>

#include "api/call.h"
#include "base/clock.h"
#include "base/numbers.h"
#include "models/common/extras.h"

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

// The part whose error is the call's, or NULL. Parts that were cancelled for another's fault come last.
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
    calibrations_apply(&decision->answers, &session->calibrations, served, part->route.variant, decision->request);
    if (!add_network(part, session->calibrations.fingerprints[served][part->route.variant])) {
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
        .max_len = part->model ? part->model->layout.net.max_path : 0,
        .seconds = seconds,
    };
}

void call_print_response(onepass_call *call) {
    static const char no_memory[] = "{\"detail\":{\"error_type\":\"internal_error\",\"message\":\"out of memory\"}}";
    const double print_start = clock_now();
    onepass_response *response = &call->response;
    response->inference_seconds = end_time(call) - call->start_time;
    const struct part *failed = failed_part(call);
    for (size_t i = 0; !failed && i < call->part_count; i++) {
        failed = complete_answers(&call->parts[i]) ? NULL : &call->parts[i];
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
    for (size_t i = 0; response->status == 200 && i < call->part_count; i++) {
        response->question_count += outcomes[i].request->question_count;
        response->input_tokens += outcomes[i].answers->input_tokens;
    }
    time_stages(call);
    response->print_seconds = clock_now() - print_start;
}

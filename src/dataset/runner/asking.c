// Who answers a sweep's requests, and what a response means for its row and for the run. A row is refused only for a
// fault of its own; any other fault stops the run, which can be resumed. Where a response does not tell which it is, a
// trial request does: one with the run's questions and a state that no model should refuse.
#include <unistd.h>

#include "base/numbers.h"
#include "dataset/answer.h"
#include "dataset/runner/runner.h"
#include "runtime/session.h"
#include "server/client/local_post.h"
#include "server/client/refusal.h"

enum { USUAL_CONCURRENCY = 64, GPU_CONCURRENCY = 256, MAX_CONCURRENCY = 2048, PAUSE_MICROSECONDS = 20000 };
enum { MAX_LOCAL_ATTEMPTS = 3 };
static const double usual_timeout_seconds = 120;
static const double no_deadline_seconds = 1e8;

// A black square of 64 pixels.
static const char trial_image[] =
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQAAAACCEkxzAAAAD0lEQVR42mNgGAWjgHwAAAJAAAHgTR1EAAAAAElFTkSuQmCC";

// Returns the status, or 0 with an error.
static int ask_here(struct bytes *text, struct runner *runner, struct str body, struct error *error) {
    for (int failures = 0;; usleep(PAUSE_MICROSECONDS)) {
        const int status = local_post(text, runner->session, body, &runner->is_stopping, error);
        if (status != 529 && (status != 500 || ++failures == MAX_LOCAL_ATTEMPTS)) {
            return status;
        }
    }
}

static bool has_every_answer(const struct json *response, const struct request *request) {
    bool ok = json_is(response, JSON_OBJECT);
    for (size_t i = 0; ok && i < request->question_count; i++) {
        double probabilities[QUESTION_MAX_OPTIONS];
        ok =
            question_has_labels(&request->questions[i]) || answer_read(probabilities, response, &request->questions[i]);
    }
    return ok;
}

struct verdict {
    int status;
    const struct json *body; // NULL if it is not JSON
};

// Sets the item's model, and its response or its refusal. Fails on a status that says nothing of the request.
static bool post(struct verdict *verdict, struct item *item, struct runner *runner, size_t server, void **connection,
                 struct str body, struct error *error) {
    struct remote_reply reply = {0};
    const int status = runner->session ? ask_here(&reply.body, runner, body, error)
                                       : remote_post(&reply, &runner->remote, server, connection, body, error);
    const struct str text = bytes_move_to_arena(&reply.body, &item->arena);
    const char *fingerprint = arena_copy(&item->arena, str_of(reply.fingerprint));
    if (!status || !((text.data && fingerprint) || FAIL_MEMORY(error))) {
        return false;
    }
    *verdict = (struct verdict){status, json_parse(text, (struct json_rules){0}, &item->arena, error)};
    item->server = reply.server;
    item->model = (struct model_identity){json_string(json_get(verdict->body, "model")), str_of(fingerprint)};
    if (status == 200) {
        item->response = verdict->body;
        item->is_cut = json_get(verdict->body, "x_truncated") != NULL;
        return has_every_answer(verdict->body, &runner->request) ||
               FAIL(error, ERROR_NETWORK, "a response does not answer the questions; is that a System One server?");
    }
    struct bytes message = {0};
    append_refusal(&message, verdict->body);
    if (message.size == 0) {
        bytes_printf(&message, "status %d", status);
    }
    item->refusal = bytes_move_to_arena(&message, &item->arena).data;
    return (item->refusal || FAIL_MEMORY(error)) &&
           (status == 400 || status == 413 || status == 422 || status == 500 || status == 504 ||
            FAIL(error, ERROR_UNAVAILABLE, "%s%s", runner->session ? "" : "the server says: ", item->refusal));
}

// Whether the fault's place is the state, or a part of the state that a question names.
static bool blames_state(struct verdict verdict) {
    return str_is(refusal_step(verdict.body, 0), "state") || str_is(refusal_step(verdict.body, SIZE_MAX), "over");
}

static bool is_too_long(struct verdict verdict) {
    const struct json *type = json_get(json_get(verdict.body, "detail"), "error_type");
    return verdict.status == 413 || str_is(json_string(type), "max_tokens_exceeded");
}

// Fails if the trial request meets a fault that every row would meet.
static bool ask_trial(struct item *trial, struct runner *runner, size_t server, void **connection,
                      struct error *error) {
    struct verdict verdict;
    if (!post(&verdict, trial, runner, server, connection, bytes_str(&runner->trial), error)) {
        return false;
    }
    if (verdict.status >= 500) {
        return FAIL(error, ERROR_UNAVAILABLE, "%s keeps answering %d: %s",
                    runner->session ? "the model" : runner->remote.urls[trial->server], verdict.status, trial->refusal);
    }
    return !trial->refusal || blames_state(verdict) || (runner->image.data && is_too_long(verdict)) ||
           FAIL(error, ERROR_USAGE, "%s", trial->refusal);
}

static bool ask_row(struct item *item, struct runner *runner, void **connection, struct error *error) {
    struct verdict verdict;
    if (!post(&verdict, item, runner, ANY_SERVER, connection, bytes_str(&item->body), error)) {
        return false;
    }
    const bool has_failed = verdict.status >= 500;
    if (!has_failed && (!item->refusal || runner->session || blames_state(verdict) || is_too_long(verdict))) {
        return true;
    }
    // The server may be failing, or may have been restarted without the model.
    struct item trial = {0};
    const bool is_rows_fault = ask_trial(&trial, runner, item->server, connection, error);
    item_free(&trial);
    if (!is_rows_fault) {
        error->kind = ERROR_UNAVAILABLE;
        error_prefix(error, "%s no longer answers the questions",
                     runner->session ? "the model" : runner->remote.urls[item->server]);
        return false;
    }
    return !has_failed || runner->keeps_going ||
           FAIL(error, ERROR_UNAVAILABLE, "%s: %s %zu keeps getting %d (%s); --keep-going counts such a row as refused",
                runner->input_path, runner->table.kind == TABLE_IMAGES ? "image" : "line", item->row.line,
                verdict.status, item->refusal);
}

void runner_ask(struct item *item, struct runner *runner, void **connection) {
    static struct error no_memory = {.kind = ERROR_MEMORY, .message = "out of memory"};
    struct error error;
    if (!ask_row(item, runner, connection, &error)) {
        item->failure = ARENA_NEW(&item->arena, struct error, 1);
        item->failure = item->failure ? memcpy(item->failure, &error, sizeof error) : &no_memory;
    }
}

static bool fill_blank(struct str *known, struct str told, struct arena *arena) {
    const char *copy = known->size == 0 && told.size ? arena_copy(arena, told) : NULL;
    *known = copy ? (struct str){copy, told.size} : *known;
    return known->size || told.size == 0;
}

bool runner_admit_model(struct runner *runner, struct model_identity model) {
    struct model_identity *known = &runner->answerer;
    const bool can_tell = (known->fingerprint.size && model.fingerprint.size) || (known->name.size && model.name.size);
    return (!can_tell || is_same_model(*known, model)) && fill_blank(&known->name, model.name, &runner->arena) &&
           fill_blank(&known->fingerprint, model.fingerprint, &runner->arena);
}

// Before any row, so that what would refuse every row stops the run at once.
static bool try_questions(struct runner *runner, struct error *error) {
    bytes_append(&runner->trial, bytes_str(&runner->body_start));
    bytes_append(&runner->trial, STR("\"test\""));
    if (runner->image.data) {
        bytes_printf(&runner->trial, ",\"images\":[\"%s\"]", trial_image);
    }
    bytes_append_char(&runner->trial, '}');
    struct item trial = {0};
    void *connection = NULL;
    const bool ok = (!runner->trial.failed || FAIL_MEMORY(error)) &&
                    ask_trial(&trial, runner, ANY_SERVER, &connection, error) &&
                    (runner->session || runner_admit_model(runner, trial.model) || FAIL_MEMORY(error));
    remote_disconnect(connection);
    item_free(&trial);
    return ok;
}

static bool open_session(struct runner *runner, struct error *error) {
    runner->options.models = &runner->model;
    runner->options.model_count = runner->model != NULL;
    runner->options.deadline_seconds = no_deadline_seconds;
    onepass_error failure;
    runner->session = onepass_open(&runner->options, &failure);
    if (!runner->session) {
        const enum error_kind kind = failure.status == ONEPASS_BAD_OPTION    ? ERROR_USAGE
                                     : failure.status == ONEPASS_HUB_REFUSED ? ERROR_HUB_REFUSED
                                                                             : ERROR_FILE;
        return FAIL(error, kind, "%s", failure.message);
    }
    runner->answerer.name = str_of(onepass_model_at(runner->session, 0)->name);
    runner->answerer.fingerprint = str_of(onepass_model_at(runner->session, 0)->fingerprint);
    const size_t gpus = session_gpu_count(runner->session);
    const size_t usual = gpus ? min_size(GPU_CONCURRENCY * gpus, MAX_CONCURRENCY) : USUAL_CONCURRENCY;
    runner->concurrency = runner->concurrency ? runner->concurrency : (unsigned)usual;
    return true;
}

static bool open_remote(struct runner *runner, struct error *error) {
    struct remote *remote = &runner->remote;
    runner->answerer = (struct model_identity){STR(""), STR("")};
    remote->timeout_seconds = remote->timeout_seconds > 0 ? remote->timeout_seconds : usual_timeout_seconds;
    const size_t wanted = runner->concurrency ? runner->concurrency : USUAL_CONCURRENCY;
    runner->concurrency = (unsigned)remote_allow_threads(remote, wanted);
    if (runner->concurrency < wanted) {
        say("the limit on open files lowers --concurrency from %zu to %u; raise `ulimit -n`", wanted,
            runner->concurrency);
    }
    // Not ONEPASS_API_KEY, which guards this machine's own server: the URL may be somebody else's.
    return default_api_key(&remote->api_key, "ONEPASS_CLIENT_KEY", error) &&
           remote_open(remote, &runner->is_stopping, &runner->arena, error);
}

bool runner_open_model(struct runner *runner, struct error *error) {
    if (runner->concurrency > MAX_CONCURRENCY) {
        return FAIL(error, ERROR_USAGE, "--concurrency is at most %d", MAX_CONCURRENCY);
    }
    return (runner->remote.url_count ? open_remote(runner, error) : open_session(runner, error)) &&
           try_questions(runner, error);
}

void item_free(struct item *item) {
    arena_free(&item->arena);
    bytes_free(&item->body);
    *item = (struct item){0};
}

void runner_close(struct runner *runner) {
    onepass_close(runner->session);
    remote_close(&runner->remote);
    table_close(&runner->table);
    bytes_free(&runner->rule.words);
    bytes_free(&runner->body_start);
    bytes_free(&runner->trial);
    arena_free(&runner->arena);
}

// Opening and closing: every model's files are checked, and its memory planned, before any weight is loaded.
#include "api/session.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "api/options.h"
#include "arch/weight_cache.h"
#include "base/numbers.h"
#include "models/catalog.h"

static const double default_deadline_seconds = 60;
static const double mebibyte = 1 << 20;

static bool open_models(onepass *session, const onepass_options *options, struct error *error) {
    for (size_t i = 0; i < max_size(options->model_count, 1); i++) {
        const char *argument = options->model_count ? options->models[i] : DEFAULT_MODEL;
        if (!registry_add(&session->registry, argument, layout_options_of(options), reporter_of(options), error)) {
            return false;
        }
        const struct served_model *served = &session->registry.served[i];
        session->listed[i] = (onepass_model){served->name, served->description, served->release_date,
                                             session->calibrations.fingerprints[i][0]};
    }
    return registry_open_weights(&session->registry, error);
}

static bool plan_device(onepass *session, size_t device, uint64_t cache_bytes, struct error *error) {
    struct backend *backend = session->devices.backends[device];
    const struct memory_plan *plans = session->plans[device];
    const size_t available = backend->ops->free_memory(backend);
    size_t needed;
    if (!memory_plan(session->plans[device], &needed, session->registry.networks, session->registry.network_count,
                     backend, available, cache_bytes, error)) {
        return false;
    }
    size_t cache = 0;
    size_t working = 0;
    for (size_t i = 0; i < session->registry.network_count; i++) {
        cache += memory_of_pools(plans[i].cache, &plans[i].dry_run);
        working += memory_of_pools(plans[i].working, &plans[i].dry_run);
    }
    const char *cure = needed - cache <= available ? "a smaller --cache-size"
                       : working > 0               ? "a smaller --max-len, a smaller model or another --device"
                                                   : "a smaller model or another --device";
    return needed <= available ||
           FAIL(error, ERROR_MEMORY,
                "%.0f MiB of memory are needed on %s, and %.0f MiB are free. Free some, or take %s",
                ceil((double)needed / mebibyte), backend->description, floor((double)available / mebibyte), cure);
}

static void note_cache(const struct reporter *reporter, const char *name, const struct memory_plan *plan) {
    if (plan->cache.states > 0) {
        report_note(reporter,
                    "the prefix cache of %s takes up to %.0f MiB, for %zu prefixes and %zu tokens (--cache-size)", name,
                    ceil((double)memory_of_pools(plan->cache, &plan->dry_run) / mebibyte), plan->cache.states,
                    plan->cache.kv_blocks * CHUNK_TOKENS);
    } else {
        report_note(reporter, "%s has no prefix cache: the smallest takes %.0f MiB (--cache-size)", name,
                    ceil((double)memory_of_pools((struct net_pools){1, 1, 0}, &plan->dry_run) / mebibyte));
    }
}

static bool load_device(onepass *session, size_t device, const onepass_options *options, struct error *error) {
    if (!plan_device(session, device, options->cache_bytes, error)) {
        return false;
    }
    const struct reporter reporter = reporter_of(options);
    struct weight_cache weight_cache = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < session->registry.network_count; i++) {
        const struct model *model = session->registry.networks[i];
        const struct memory_plan *plan = &session->plans[device][i];
        if (net_spec_is_decoder(&model->layout.net) && !model->layout.net.sees_whole_path &&
            options->cache_bytes != ONEPASS_CACHE_OFF) {
            note_cache(&reporter, model->label, plan);
        }
        char task[ERROR_MESSAGE_SIZE];
        snprintf(task, sizeof task, "loading %s", model->label);
        const struct net_pools pools = {plan->working.kv_blocks + plan->cache.kv_blocks,
                                        plan->working.states + plan->cache.states,
                                        plan->working.feature_blocks + plan->cache.feature_blocks};
        session->nets[device][i] = net_load(model_net_source(model, &weight_cache), &plan->dry_run, pools,
                                            session->devices.backends[device], reporter, task, error);
        ok = session->nets[device][i] != NULL;
    }
    weight_cache_free(&weight_cache);
    return ok;
}

static bool start(onepass *session, const onepass_options *options, struct error *error) {
    session->deadline_seconds = options->deadline_seconds > 0 ? options->deadline_seconds : default_deadline_seconds;
    session->extras = options->extras;
    session->max_questions = options->max_questions ? options->max_questions : REQUEST_MAX_QUESTIONS;
    image_store_init(&session->images, IMAGES_BUSY_BYTES,
                     options->cache_bytes == ONEPASS_CACHE_OFF ? 0 : IMAGES_IDLE_BYTES);
    // Devices come first, so that a mistyped option does not wait behind a download.
    if (!options_check(options, error) || !calibrations_read(&session->calibrations, options, error) ||
        !devices_open(&session->devices, options, reporter_of(options), error) ||
        !open_models(session, options, error) ||
        !calibrations_assign(&session->calibrations, &session->registry, reporter_of(options), error)) {
        return false;
    }
    struct engine_device devices[MAX_DEVICES];
    for (size_t device = 0; device < session->devices.count; device++) {
        if (!load_device(session, device, options, error)) {
            return false;
        }
        devices[device] = (struct engine_device){session->devices.backends[device], session->nets[device]};
    }
    for (size_t i = 0; i < session->registry.network_count; i++) {
        model_close_files(session->registry.networks[i]);
    }
    image_store_use_staging(&session->images, session->devices.backends[0]->staging);
    session->engine = engine_start(devices, session->devices.count, session->registry.network_count, error);
    if (session->engine && options->max_queued_tokens > 0) {
        engine_limit_tokens(session->engine, options->max_queued_tokens);
    }
    return session->engine != NULL;
}

onepass *onepass_open(const onepass_options *options, onepass_error *error) {
    struct error fault = {0};
    onepass_options known;
    onepass *session = calloc(1, sizeof *session);
    const bool ok = (session || FAIL_MEMORY(&fault)) &&
                    read_sized_struct(&known, sizeof known, options, "onepass_options", &fault) &&
                    start(session, &known, &fault);
    if (error) {
        error->status = ok ? ONEPASS_OK : status_of(&fault);
        snprintf(error->message, sizeof error->message, "%s", ok ? "" : fault.message);
    }
    if (!ok) {
        onepass_close(session);
        return NULL;
    }
    return session;
}

void onepass_close(onepass *session) {
    if (!session) {
        return;
    }
    engine_stop(session->engine);
    image_store_destroy(&session->images);
    for (size_t i = 0; i < session->registry.network_count; i++) {
        for (size_t device = 0; device < session->devices.count; device++) {
            net_free(session->nets[device][i]);
        }
    }
    calibrations_free(&session->calibrations);
    registry_close(&session->registry);
    devices_close(&session->devices);
    free(session);
}

const onepass_model *onepass_model_at(const onepass *session, size_t index) {
    return index < session->registry.served_count ? &session->listed[index] : NULL;
}

const char *onepass_fatal_error(const onepass *session) {
    return engine_fatal_error(session->engine);
}

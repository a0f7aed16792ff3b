#include "runtime/calibrations.h"

bool calibrations_read(struct calibrations *calibrations, const onepass_options *options, struct error *error) {
    if (options->calibration_count > MAX_CALIBRATIONS) {
        return FAIL(error, ERROR_USAGE, "%zu calibration files are over the limit of %d", options->calibration_count,
                    MAX_CALIBRATIONS);
    }
    for (size_t i = 0; i < options->calibration_count; i++) {
        if (!options->calibrations || !options->calibrations[i]) {
            return FAIL(error, ERROR_USAGE, "calibration %zu of %zu is NULL", i + 1, options->calibration_count);
        }
        if (!calibration_read(&calibrations->files[i], options->calibrations[i], &calibrations->arena, error)) {
            return false;
        }
    }
    calibrations->count = options->calibration_count;
    return true;
}

// `fits` has a network's fits in each file.
static bool find_fit(struct adjustment *adjustment, const struct calibrations *calibrations,
                     const struct network_fits *const *fits, const struct question *question, enum option_order order) {
    for (size_t i = 0; i < calibrations->count; i++) {
        if (fits[i] && calibration_find(adjustment, &calibrations->files[i], fits[i], question, order)) {
            return true;
        }
    }
    return false;
}

// NULL if the file has none for this network. A file that knows its model only by name is for the first variant.
static const struct network_fits *fits_for(const struct calibration *file, struct model_identity model,
                                           size_t variant) {
    for (const struct network_fits *fits = file->networks; fits < file->networks + file->network_count; fits++) {
        if (is_same_model(fits->model, model) && (fits->model.fingerprint.size > 0 || variant == 0)) {
            return fits;
        }
    }
    return NULL;
}

// Gives one network its fits from the file at `index`. `assigned` has those from the earlier files.
static bool assign_fits(const struct network_fits **assigned, const struct calibrations *calibrations, size_t index,
                        const struct network_fits *fits, struct error *error) {
    const struct calibration *file = &calibrations->files[index];
    for (size_t i = 0; i < file->question_count; i++) {
        struct adjustment earlier;
        if (fits->adjustments[i] &&
            find_fit(&earlier, calibrations, assigned, &file->questions[i], OPTIONS_IN_SAME_ORDER)) {
            return FAIL(error, ERROR_USAGE, "%s: an earlier calibration file has a fit of \"%.*s\" too; give one",
                        file->path, STR_SHOWN(file->questions[i].id));
        }
    }
    assigned[index] = fits;
    return true;
}

static bool assign_file(struct calibrations *calibrations, size_t index, const struct registry *registry,
                        struct error *error) {
    const struct calibration *file = &calibrations->files[index];
    const struct str fitted_name = file->networks[0].model.name;
    bool is_used = false;
    bool has_namesake = false;
    for (size_t served = 0; served < registry->served_count; served++) {
        const struct str name = str_of(registry->served[served].name);
        has_namesake |= str_equal(name, fitted_name);
        for (size_t variant = 0; variant < registry->served[served].variants.count; variant++) {
            const struct model_identity model = {name, str_of(calibrations->fingerprints[served][variant])};
            const struct network_fits *fits = fits_for(file, model, variant);
            if (fits && !assign_fits(calibrations->fits[served][variant], calibrations, index, fits, error)) {
                return false;
            }
            calibrations->has_file[served] |= fits != NULL;
            is_used |= fits != NULL;
        }
    }
    return is_used || FAIL(error, ERROR_USAGE, "%s was fitted on %s\"%.*s\"%s; fit again with onepass eval --fit",
                           file->path, has_namesake ? "other weights of " : "the model ", STR_SHOWN(fitted_name),
                           has_namesake ? "" : ", which is not loaded");
}

static bool has_any_fit(const struct calibrations *calibrations, const struct network_fits *const *fits) {
    bool found = false;
    for (size_t i = 0; i < calibrations->count; i++) {
        for (size_t question = 0; fits[i] && question < calibrations->files[i].question_count; question++) {
            found |= fits[i]->adjustments[question] != NULL;
        }
    }
    return found;
}

bool calibrations_assign(struct calibrations *calibrations, const struct registry *registry, struct reporter reporter,
                         struct error *error) {
    bool ok = true;
    for (size_t i = 0; ok && i < registry->served_count; i++) {
        const struct served_model *served = &registry->served[i];
        for (size_t variant = 0; ok && variant < served->variants.count; variant++) {
            ok = model_fingerprint(calibrations->fingerprints[i][variant],
                                   registry->networks[served->networks[variant]], error);
        }
    }
    for (size_t i = 0; ok && i < calibrations->count; i++) {
        ok = assign_file(calibrations, i, registry, error);
    }
    for (size_t i = 0; ok && i < registry->served_count; i++) {
        const struct variants *variants = &registry->served[i].variants;
        for (size_t variant = 0; calibrations->has_file[i] && variants->count > 1 && variant < variants->count;
             variant++) {
            if (!has_any_fit(calibrations, calibrations->fits[i][variant])) {
                report_note(&reporter,
                            "no calibration was fitted on the %s weights of %s, so their answers are left as they are",
                            variants->items[variant].name, registry->served[i].name);
            }
        }
    }
    return ok;
}

void calibrations_apply(struct answers *answers, const struct calibrations *calibrations, size_t served, size_t variant,
                        const struct request *request) {
    answers->has_calibration = calibrations->has_file[served];
    const struct network_fits *const *fits = calibrations->fits[served][variant];
    for (size_t i = 0; answers->has_calibration && i < request->question_count; i++) {
        // The order can change a model's probabilities, so a fit in the request's own order comes first.
        const struct question *question = &request->questions[i];
        struct adjustment adjustment;
        if (find_fit(&adjustment, calibrations, fits, question, OPTIONS_IN_SAME_ORDER) ||
            find_fit(&adjustment, calibrations, fits, question, OPTIONS_IN_ANY_ORDER)) {
            adjustment_apply(answers->items[i].probabilities, question->option_count, &adjustment);
            answers->items[i].is_calibrated = true;
        }
    }
}

void calibrations_free(struct calibrations *calibrations) {
    arena_free(&calibrations->arena);
}

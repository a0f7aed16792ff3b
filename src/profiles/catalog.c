// The table of profiles.
#include "profiles/catalog.h"

#include "base/numbers.h"
#include "profiles/foreign_files.h"

extern const struct profile laya_profile, modernbert_profile, decider_profile, cua_s1_profile, jev_vl_profile,
    jemm_profile, d3_profile, omnijev_profile, qwen35_profile, vela_profile, open_jev_profile, valen_profile,
    kev_profile, lfm2_profile;

// The first to recognise the files wins, so a family comes before the stock model that it is built on.
static const struct profile *const profiles[] = {
    &laya_profile,     &modernbert_profile, &decider_profile, &cua_s1_profile, &jev_vl_profile,
    &jemm_profile,     &d3_profile,         &omnijev_profile, &vela_profile,   &lfm2_profile,
    &open_jev_profile, &valen_profile,      &kev_profile,     &qwen35_profile,
};

const struct known_model *catalog_at(size_t index) {
    for (size_t i = 0; i < COUNT_OF(profiles); i++) {
        for (const struct known_model *model = profiles[i]->known_models; model->name; model++) {
            if (index-- == 0) {
                return model;
            }
        }
    }
    return NULL;
}

const struct known_model *catalog_find(const char *name) {
    for (size_t i = 0;; i++) {
        const struct known_model *model = catalog_at(i);
        if (!model || strcmp(model->name, name) == 0) {
            return model;
        }
    }
}

const struct profile *catalog_profile_of(const struct known_model *model) {
    for (size_t i = 0; i < COUNT_OF(profiles); i++) {
        for (const struct known_model *listed = profiles[i]->known_models; listed->name; listed++) {
            if (listed == model) {
                return profiles[i];
            }
        }
    }
    return NULL;
}

// Without the hub, a profile may be unable to tell whether its files are there. A later one may still find its own in
// the cache; catalog_check_files then refuses a stock model, which is known only by what it lacks.
const struct profile *catalog_recognise(struct source *source, struct error *error) {
    struct error doubt = {0};
    for (size_t i = 0; i < COUNT_OF(profiles); i++) {
        bool matches = false;
        struct error fault;
        if (profiles[i]->recognise(&matches, source, &fault)) {
            if (matches) {
                return profiles[i];
            }
        } else if (fault.kind != ERROR_NETWORK || !source_is_cache_only(source)) {
            *error = fault;
            return NULL;
        } else if (doubt.kind == ERROR_NONE) {
            doubt = fault;
        }
    }
    if (doubt.kind != ERROR_NONE) {
        *error = doubt;
        return NULL;
    }
    struct file_list list = {0};
    source_list(&list, source, true, &doubt); // some of the files are enough to describe
    foreign_files_explain(error, &list, source);
    file_list_free(&list);
    return NULL;
}

static bool is_authors_repository(const struct profile *profile, const char *repository) {
    for (const struct known_model *model = profile->known_models; repository && model->name; model++) {
        if (strcmp(model->repository, repository) == 0) {
            return true;
        }
    }
    return false;
}

bool catalog_check_files(const struct profile *profile, struct origin origin, const char *repository, bool zero_shot,
                         struct error *error) {
    const bool is_authors = is_authors_repository(profile, repository);
    struct file_list list = {0};
    struct error fault;
    // Also under zero_shot, since a cached list tells later, without the hub, which optional files there are.
    const bool is_whole = source_list(&list, origin.source, profile->is_stock, &fault);
    // Whatever a family's authors publish is the family's own.
    const bool is_exempt = zero_shot || (is_authors && !profile->is_stock);
    const bool ok = (!is_whole || foreign_files_check_format(&list, error)) &&
                    (is_exempt || foreign_files_check(&list, profile, origin.source, error));
    file_list_free(&list);
    if (!ok || is_whole || is_exempt || is_authors) {
        return ok;
    }
    if (!profile->is_stock) {
        report_note(&origin.reporter, "%s: only the files at hand were checked for an unread head: %s",
                    repository ? repository : source_folder(origin.source), fault.message);
        return true;
    }
    return FAIL(
        error, fault.kind,
        "cannot tell a stock model from one with a head or a decision config: %s. To run it unchecked, " ZERO_SHOT_CURE,
        fault.message);
}

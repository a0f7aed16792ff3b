// The table of profiles.
#include "profiles/catalog.h"

#include "base/numbers.h"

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

const struct profile *catalog_recognise(struct source *source, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(profiles); i++) {
        bool matches = false;
        if (!profiles[i]->recognise(&matches, source, error)) {
            return NULL;
        }
        if (matches) {
            return profiles[i];
        }
    }
    error_set(error, ERROR_FILE, "not a model that onepass can run");
    return NULL;
}

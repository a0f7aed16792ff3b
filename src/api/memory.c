#include "api/memory.h"

#include "base/numbers.h"
#include "engine/kv_cache.h"
#include "nets/shelf.h"

// It takes at most half of what the models leave free.
static const size_t default_cache_bytes = (size_t)4 << 30;

// A lookup goes through every entry, and each has a slot. Only very small models reach these.
enum { MAX_CACHE_SLOTS = 1024, MAX_CACHE_PAGES = 1 << 16 };

// The share of the features of images, which take about a third of what their tokens' keys do.
enum { FEATURE_SHARE = 8 };

// Half of the rest for each pool: on every published size, that is a slot for each 2,000 to 3,500 tokens.
static struct net_pools split_cache(size_t bytes, const struct net_survey *survey) {
    const size_t feature_pages =
        survey->feature_page_bytes ? min_size(bytes / FEATURE_SHARE / survey->feature_page_bytes, MAX_CACHE_SLOTS) : 0;
    bytes -= feature_pages * survey->feature_page_bytes;
    const size_t slot_bytes = max_size(survey->slot_bytes, 1);
    const size_t slots = min_size(max_size(bytes / 2 / slot_bytes, 1), MAX_CACHE_SLOTS);
    const size_t pages = bytes > slot_bytes ? (bytes - slots * slot_bytes) / max_size(survey->page_bytes, 1) : 0;
    return (struct net_pools){min_size(pages, MAX_CACHE_PAGES), pages > 0 ? slots : 0, feature_pages};
}

bool memory_plan(struct memory_plan *plans, size_t *needed, struct model *const *models, size_t model_count,
                 struct backend *backend, size_t available, uint64_t cache_bytes, struct error *error) {
    struct shelf shelf = {0};
    bool ok = true;
    size_t decoders = 0;
    *needed = 0;
    for (size_t i = 0; ok && i < model_count; i++) {
        struct memory_plan *plan = &plans[i];
        const struct net_spec *spec = &models[i]->layout.net;
        *plan = (struct memory_plan){0};
        ok = net_survey(&plan->survey, model_net_source(models[i], &shelf), backend, error);
        if (net_spec_is_decoder(spec)) {
            plan->working = kv_cache_working_pools(spec->max_path, spec->images != IMAGES_NONE, backend->capacity);
            decoders++;
        }
        *needed +=
            plan->survey.weight_bytes + plan->survey.buffer_bytes + memory_of_pools(plan->working, &plan->survey);
    }
    shelf_free(&shelf);
    if (!ok) {
        return false;
    }
    if (cache_bytes == 0) {
        cache_bytes = min_size(default_cache_bytes, available > *needed ? (available - *needed) / 2 : 0);
    }
    for (size_t i = 0; decoders > 0 && cache_bytes != ONEPASS_CACHE_OFF && i < model_count; i++) {
        if (net_spec_is_decoder(&models[i]->layout.net)) {
            plans[i].cache = split_cache(cache_bytes / decoders, &plans[i].survey);
            if (models[i]->layout.net.sees_whole_path) {
                plans[i].cache.pages = plans[i].cache.slots = 0;
            }
            *needed += memory_of_pools(plans[i].cache, &plans[i].survey);
        }
    }
    return true;
}

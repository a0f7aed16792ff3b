#include "cli/cached_part.h"

static const char *revision_of(const struct known_model *model) {
    return model->revision ? model->revision : "main";
}

struct cache_selection cached_part_of(const struct known_model *model) {
    struct cache_selection part = {.repository = model->repository, .folder = model->subfolder};
    size_t folders = 0;
    size_t revisions = 0;
    for (size_t i = 0; catalog_at(i) && folders + revisions < CLEANUP_MAX_KEPT; i++) {
        const struct known_model *other = catalog_at(i);
        if (strcmp(other->repository, model->repository) != 0) {
            continue;
        }
        if (strcmp(revision_of(other), revision_of(model)) != 0) {
            part.kept_revisions[revisions++] = revision_of(other);
        } else if (!model->subfolder && other->subfolder) {
            part.kept_folders[folders++] = other->subfolder;
        }
    }
    return part;
}

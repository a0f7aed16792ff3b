// onepass rm: removes models from the cache.
#include <stdio.h>

#include "checkpoint/names.h"
#include "cli/cached_part.h"
#include "cli/cli.h"

static void say_who_needs(const char *repository) {
    for (size_t i = 0; catalog_at(i); i++) {
        const struct known_model *model = catalog_at(i);
        struct cache_usage usage;
        struct error ignored;
        if (model->base && strcmp(model->base->repository, repository) == 0 &&
            cleanup_measure(&usage, (struct cache_selection){.repository = model->repository}, &ignored) &&
            usage.bytes) {
            say("%s is built on it, and will download it again", model->name);
        }
    }
}

static bool remove_model(const char *name, bool is_dry_run, struct error *error) {
    const struct known_model *known = catalog_find(name);
    if (!known && !(strchr(name, '/') && is_repository_id(str_of(name)))) {
        return FAIL(error, ERROR_USAGE, "\"%s\" is not a short name or a hub id without a revision; see onepass models",
                    name);
    }
    const struct cache_selection part = known ? cached_part_of(known) : (struct cache_selection){.repository = name};
    struct cache_usage usage;
    if (!cleanup_measure(&usage, part, error) ||
        !(usage.bytes || FAIL(error, ERROR_FILE, "%s is not in the cache", name)) ||
        !(is_dry_run || cleanup_remove(part, error))) {
        return false;
    }

    printf("%s %s: %s\n", is_dry_run ? "would remove" : "removed", name,
           size_text(usage.bytes - usage.shared_bytes).text);
    if (usage.shared_bytes) {
        say("%s stay in the cache's shared store, since other repositories may use them",
            size_text(usage.shared_bytes).text);
    }
    if (known && known->base) {
        say("its base stays; onepass rm %s removes that", known->base->repository);
    }
    for (size_t i = 0; known && catalog_at(i); i++) {
        const struct known_model *other = catalog_at(i);
        const bool is_sibling = !is_dry_run && other != known && strcmp(other->repository, known->repository) == 0;
        if (is_sibling && cleanup_measure(&usage, cached_part_of(other), error) && usage.bytes) {
            say("%s, of the same repository, stays", other->name);
        }
    }
    say_who_needs(part.repository);
    return true;
}

static int run(struct arguments arguments) {
    bool is_dry_run = false;
    const struct flag flags[] = {{"dry-run", NULL, "only say how much would be freed", take_switch, &is_dry_run}, {0}};
    const struct operands models = parse_arguments(arguments, flags, SIZE_MAX);
    int exit_code = EXIT_OK;
    if (models.count == 0) {
        say("name a model; onepass models --cached lists them");
        return EXIT_USAGE;
    }
    for (size_t i = 0; i < models.count; i++) {
        struct error error;
        exit_code = remove_model(models.items[i], is_dry_run, &error) ? exit_code : say_error(&error);
    }
    return finish_output(exit_code);
}

const struct command rm_command = {
    .name = "rm",
    .operands = "MODEL...",
    .summary = "Remove models from the Hugging Face cache",
    .details = "MODEL is a short name or a hub id. Its files go at every revision, also for other programs that use "
               "the cache.",
    .run = run,
};

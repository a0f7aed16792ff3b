// onepass models: lists the catalog's models, and the other models in the cache.
#include <stdio.h>
#include <stdlib.h>

#include "cli/cached_part.h"
#include "cli/cli.h"
#include "runtime/registry.h"
#include "json/print.h"

enum { LIST_VERSION = 1, NAME_WIDTH = 22 };

struct entry {
    const char *name;
    const char *repository;
    const char *description;
    const char *licence; // or NULL
    const char *base;    // the repository that an adapter also needs, or NULL
    uint64_t bytes;      // to download, with the base's; 0 if unknown
    struct cache_usage cached;
    bool is_ready;
};

// Opens a model as a real run would, with the hub off. Returns its family, or NULL if no family knows it.
static const struct family *open_offline(bool *is_ready, const char *name, bool zero_shot) {
    struct registry registry = {0};
    struct error ignored;
    *is_ready = registry_add(&registry, name, (struct layout_options){.zero_shot = zero_shot}, (struct reporter){0},
                             &ignored) &&
                registry_open_weights(&registry, &ignored);
    const struct family *family = registry.network_count ? registry.networks[0]->family : NULL;
    registry_close(&registry);
    return family;
}

// Returns the model's description, or NULL if no family knows it.
static const char *try_to_open(bool *is_ready, const char *name) {
    const struct family *family = open_offline(is_ready, name, false);
    if (family && !*is_ready && open_offline(is_ready, name, true) && *is_ready) {
        return "Runs only with --zero-shot; onepass inspect says why";
    }
    return family ? family->description : NULL;
}

static void print_json_member(struct bytes *out, const char *name, const char *text) {
    bytes_printf(out, "\"%s\":", name);
    if (text) {
        json_print_string(out, str_of(text));
    }
    bytes_append(out, text ? STR(",") : STR("null,"));
}

static void print_json(struct bytes *out, const struct entry *entry) {
    bytes_append(out, out->size && out->data[out->size - 1] == '[' ? STR("{") : STR(",\n{"));
    print_json_member(out, "name", entry->name);
    print_json_member(out, "repository", entry->repository);
    print_json_member(out, "base", entry->base);
    print_json_member(out, "licence", entry->licence);
    print_json_member(out, "description", entry->description);
    bytes_printf(out, "\"bytes\":%llu,\"cached_bytes\":%llu,\"ready\":%s}", (unsigned long long)entry->bytes,
                 (unsigned long long)entry->cached.bytes, entry->is_ready ? "true" : "false");
}

static void print_cells(struct bytes *out, const char *name, const char *size, const char *cached, const char *licence,
                        const char *description) {
    bytes_printf(out, "%-*s %8s  %-12s %-12s %s\n", NAME_WIDTH, name, size, cached, licence, description);
}

static void print_line(struct bytes *out, const struct entry *entry) {
    const struct short_text cached =
        short_text_of("%s%s", size_text(entry->cached.bytes).text, entry->is_ready ? "" : " part");
    print_cells(out, entry->name, entry->bytes ? size_text(entry->bytes).text : "-",
                entry->cached.bytes ? cached.text : "-", entry->licence ? entry->licence : "unconfirmed",
                entry->description);
}

// Returns the catalog's first model in a repository, or NULL.
static const struct known_model *known_in(const char *repository) {
    size_t index = 0;
    while (catalog_at(index) && strcmp(catalog_at(index)->repository, repository) != 0) {
        index++;
    }
    return catalog_at(index);
}

static uint64_t download_bytes(const struct known_model *model) {
    return 1000000ULL * (model->megabytes + (model->base ? model->base->megabytes : 0));
}

static bool list_models(struct bytes *out, void (*print)(struct bytes *, const struct entry *), bool only_cached,
                        struct arena *arena, struct error *error) {
    for (size_t i = 0; catalog_at(i); i++) {
        const struct known_model *model = catalog_at(i);
        const struct known_model *base = model->base;
        struct entry entry = {model->name,
                              model->repository,
                              model->description,
                              model->licence,
                              base ? base->repository : NULL,
                              .bytes = download_bytes(model)};
        if (!cleanup_measure(&entry.cached, cached_part_of(model), error)) {
            return false;
        }
        if (entry.cached.bytes) {
            try_to_open(&entry.is_ready, model->name);
        }
        if (entry.cached.bytes || !only_cached) {
            print(out, &entry);
        }
    }
    const char **repositories;
    size_t count;
    bool ok = cleanup_list(&repositories, &count, arena, error);
    for (size_t i = 0; ok && i < count; i++) {
        struct entry entry = {.name = repositories[i], .repository = repositories[i]};
        entry.description = known_in(entry.name) ? NULL : try_to_open(&entry.is_ready, entry.name);
        if (entry.description &&
            (ok = cleanup_measure(&entry.cached, (struct cache_selection){.repository = entry.name}, error))) {
            print(out, &entry);
        }
    }
    return ok;
}

static int run(struct arguments arguments) {
    bool only_cached = false;
    bool as_json = false;
    const struct flag flags[] = {
        {"cached", NULL, "only those that are in the cache", take_switch, &only_cached},
        {"json", NULL, "print JSON", take_switch, &as_json},
        {0},
    };
    parse_arguments(arguments, flags, 0);
    setenv("HF_HUB_OFFLINE", "1", 1);
    struct bytes out = {0};
    struct arena arena = {0};
    struct error error;
    if (as_json) {
        bytes_printf(&out, "{\"version\":%d,\"models\":[", LIST_VERSION);
    } else {
        print_cells(&out, "NAME", "SIZE", "CACHED", "LICENCE", "DESCRIPTION");
    }
    bool ok = list_models(&out, as_json ? print_json : print_line, only_cached, &arena, &error);
    bytes_append(&out, as_json ? STR("]}\n") : STR(""));
    ok = ok && (!out.failed || FAIL_MEMORY(&error));
    fputs(ok ? out.data : "", stdout);
    bytes_free(&out);
    arena_free(&arena);
    return ok ? finish_output(EXIT_OK) : say_error(&error);
}

const struct command models_command = {
    .name = "models",
    .operands = "",
    .summary = "List the known and the cached models, with size and licence",
    .details = "SIZE is the download, with an adapter's base. \"part\" marks a model that lacks some of its files.",
    .run = run,
};

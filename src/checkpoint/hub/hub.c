#include "checkpoint/hub/hub.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/arena.h"
#include "base/numbers.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/hub/tree.h"

static const struct backoff patient = {.max_attempts = 4};
static const struct backoff hurried = {.max_attempts = 2, .is_hurried = true};

// The hub's answer about one file, kept so that it is asked for once.
struct known_file {
    const struct known_file *next;
    const char *path;
    struct remote_file remote;
};

struct hub {
    struct arena arena;
    struct reporter reporter;
    const char *repository;
    const char *revision;
    const char *subfolder;          // or empty
    const char *title;              // repository@revision
    char commit[COMMIT_LENGTH + 1]; // empty until known, and then never changed
    struct cache cache;
    struct cache_path folder;
    struct client *client; // NULL until the network is needed
    const struct known_file *known_files;
    struct file_list tree; // of the whole repository, sorted
    bool has_sought_tree;  // in the cache
    bool has_tree;
    bool is_offline;     // by the user's choice
    struct error outage; // why the cache stands in for the hub; or ERROR_NONE
    bool has_answered;   // the hub has named the commit in this run
};

// A file's path from the repository's root.
struct repository_path {
    char text[MAX_PATH_NAME_LENGTH + 1];
};

static bool make_path(struct repository_path *path, const struct hub *hub, const char *name, struct error *error) {
    const int size =
        snprintf(path->text, sizeof path->text, "%s%s%s", hub->subfolder, *hub->subfolder ? "/" : "", name);
    return size <= MAX_PATH_NAME_LENGTH ||
           FAIL(error, ERROR_FILE, "%s: a file's path is over %d bytes", hub->title, MAX_PATH_NAME_LENGTH);
}

static void set_commit(struct hub *hub, const char *commit) {
    memcpy(hub->commit, commit, COMMIT_LENGTH);
    hub->folder = cache_snapshot_path(&hub->cache, commit, hub->subfolder);
}

static bool check_names(const char *repository, const char *revision, const char *subfolder, struct error *error) {
    if (!is_repository_id(str_of(repository))) {
        return FAIL(
            error, ERROR_USAGE,
            "\"%.200s\" is not a hub id: that is OWNER/NAME, each up to 96 letters, digits and underscores with "
            "single '-' or '.' between them",
            shown_name(repository));
    }
    if (!is_inner_path(str_of(revision))) {
        return FAIL(error, ERROR_USAGE, "\"%.200s\" is not a revision; give a branch, a tag or a commit",
                    shown_name(revision));
    }
    return !*subfolder || is_inner_path(str_of(subfolder)) ||
           FAIL(error, ERROR_USAGE, "\"%.200s\" is not a folder inside a repository", shown_name(subfolder));
}

static bool initialize(struct hub *hub, const char *repository, const char *revision, const char *subfolder,
                       struct error *error) {
    if (!check_names(repository, revision, subfolder, error) || !cache_locate(&hub->cache, repository, error)) {
        return false;
    }
    hub->repository = arena_copy(&hub->arena, str_of(repository));
    hub->revision = arena_copy(&hub->arena, str_of(revision));
    hub->subfolder = arena_copy(&hub->arena, str_of(subfolder));
    const bool is_pinned = is_hex(str_of(revision), COMMIT_LENGTH);
    hub->title = arena_printf(&hub->arena, "%s@%.*s", repository, is_pinned ? 8 : 120, revision);
    hub->is_offline = hub_is_offline();
    char recorded[COMMIT_LENGTH + 1];
    if (!hub->repository || !hub->revision || !hub->subfolder || !hub->title) {
        return FAIL_MEMORY(error);
    }
    if (is_pinned) {
        set_commit(hub, revision);
    } else if (hub->is_offline && cache_read_ref(recorded, &hub->cache, revision)) {
        set_commit(hub, recorded);
        report_note(&hub->reporter, "%s: offline, so using the cached commit %s", hub->title, hub->commit);
    }
    return true;
}

struct hub *hub_open(const char *repository, const char *revision, const char *subfolder, struct reporter reporter,
                     struct error *error) {
    struct hub *hub = calloc(1, sizeof *hub);
    if (!hub) {
        error_set(error, ERROR_MEMORY, "out of memory");
        return NULL;
    }
    hub->reporter = reporter;
    if (!initialize(hub, repository, revision ? revision : "main", subfolder ? subfolder : "", error)) {
        hub_close(hub);
        return NULL;
    }
    return hub;
}

struct hub *hub_open_inside(const struct hub *hub, const char *folder, struct error *error) {
    struct repository_path path;
    if (folder && !make_path(&path, hub, folder, error)) {
        return NULL;
    }
    struct hub *inner = hub_open(hub->repository, *hub->commit ? hub->commit : hub->revision,
                                 folder ? path.text : hub->subfolder, hub->reporter, error);
    if (inner) {
        inner->outage = hub->outage;
        inner->has_answered = hub->has_answered;
    }
    return inner;
}

void hub_close(struct hub *hub) {
    if (hub) {
        client_close(hub->client);
        file_list_free(&hub->tree);
        arena_free(&hub->arena);
        free(hub);
    }
}

static struct hub_address address_of(const struct hub *hub, const char *path) {
    return (struct hub_address){hub->repository, *hub->commit ? hub->commit : hub->revision, path};
}

// The first answer fixes the commit, and every later request names it, so a push cannot mix two versions.
static bool ask_once(struct remote_file *remote, struct hub *hub, const char *path, struct backoff backoff,
                     struct error *error) {
    for (const struct known_file *known = hub->known_files; known; known = known->next) {
        if (strcmp(known->path, path) == 0) {
            *remote = known->remote;
            return true;
        }
    }
    if (!lookup_file(remote, hub->client, address_of(hub, path), backoff, error)) {
        return false;
    }
    if (remote->presence != FILE_NOT_SERVED) {
        hub->has_answered = true;
        set_commit(hub, remote->commit);
    }
    struct known_file *known = ARENA_NEW(&hub->arena, struct known_file, 1);
    const char *copy = arena_copy(&hub->arena, str_of(path));
    if (!known || !copy) {
        return FAIL_MEMORY(error);
    }
    *known = (struct known_file){hub->known_files, copy, *remote};
    hub->known_files = known;
    return true;
}

static bool has_snapshot(const struct hub *hub) {
    return *hub->commit && cache_has_snapshot(&hub->cache, hub->commit);
}

// After a bare 404, files that nearly every model has tell a missing file from a missing repository or revision.
static bool confirm_revision(struct hub *hub, struct backoff backoff, struct error *error) {
    struct repository_path config;
    if (!make_path(&config, hub, "config.json", error)) {
        return false;
    }
    const char *const witnesses[] = {config.text, ".gitattributes", "README.md"};
    for (size_t i = 0; !hub->has_answered && !has_snapshot(hub); i++) {
        struct remote_file remote;
        if (i == COUNT_OF(witnesses)) {
            return FAIL(error, ERROR_HUB_REFUSED,
                        "%s has no such model or revision (HTTP 404); check the name, and if the model is private, set "
                        "HF_TOKEN to your access token",
                        client_origin(hub->client));
        }
        if (!ask_once(&remote, hub, witnesses[i], backoff, error)) {
            return false;
        }
    }
    return true;
}

// `wanted` is what the hub is needed for.
static bool connect_for(struct hub *hub, const char *wanted, struct error *error) {
    if (hub->is_offline) {
        return FAIL(
            error, ERROR_NETWORK,
            "%s is not in the cache (%s), and HF_HUB_OFFLINE is set; unset it, or run `onepass pull` where there "
            "is a network and copy the cache",
            *hub->commit ? wanted : "this revision", hub->cache.root);
    }
    if (hub->outage.kind != ERROR_NONE) {
        return FAIL(error, hub->outage.kind, "%s is not in the cache: %s", wanted, hub->outage.message);
    }
    hub->client = hub->client ? hub->client : client_open(hub->reporter, error);
    return hub->client != NULL;
}

static bool ask(struct remote_file *remote, struct hub *hub, const char *path, struct backoff backoff,
                struct error *error) {
    if (!connect_for(hub, path, error) || !ask_once(remote, hub, path, backoff, error)) {
        return false;
    }
    // Other programs trust a .no_exist mark for ever, so one is written only if the hub says that the file is absent.
    if (remote->presence == FILE_ABSENT) {
        cache_mark_absent(&hub->cache, hub->commit, path);
    }
    return remote->presence != FILE_NOT_SERVED || confirm_revision(hub, backoff, error);
}

// A user who has lost access, or whose token has expired, keeps the files that are already cached.
static bool is_outage(const struct hub *hub, const struct error *fault) {
    return fault->kind == ERROR_NETWORK || (fault->kind == ERROR_HUB_REFUSED && client_was_denied(hub->client));
}

// Turns a branch or a tag into a commit, by asking about the file that is wanted first.
static bool resolve(struct hub *hub, const char *path, struct error *error) {
    if (*hub->commit) {
        return true;
    }
    char recorded[COMMIT_LENGTH + 1];
    const bool is_cached =
        cache_read_ref(recorded, &hub->cache, hub->revision) && cache_has_snapshot(&hub->cache, recorded);
    struct remote_file remote;
    struct error fault;
    if (ask(&remote, hub, path, is_cached ? hurried : patient, &fault)) {
        return true;
    }
    if (!is_cached || !is_outage(hub, &fault)) {
        return FAIL(error, fault.kind, "%s: %s", hub->title, fault.message);
    }
    hub->outage = fault;
    set_commit(hub, recorded);
    report_note(&hub->reporter, "%s: using the cached commit %s: %s", hub->title, hub->commit, fault.message);
    return true;
}

static bool find_cached_tree(struct hub *hub) {
    if (!hub->has_sought_tree && *hub->commit) {
        hub->has_sought_tree = true;
        hub->has_tree = tree_read(&hub->tree, &hub->cache, hub->commit);
        file_list_sort(&hub->tree);
    }
    return hub->has_tree;
}

static bool cache_may_stand_in(const struct hub *hub) {
    return !hub->has_answered && has_snapshot(hub);
}

static struct backoff backoff_of(const struct hub *hub) {
    return cache_may_stand_in(hub) ? hurried : patient;
}

// A file is absent only if the hub says so now, or has said so in a cached mark or tree.
bool hub_has(bool *exists, struct hub *hub, const char *name, struct error *error) {
    struct repository_path path;
    if (!make_path(&path, hub, name, error) || !resolve(hub, path.text, error)) {
        return false;
    }
    *exists = cache_has_file(&hub->cache, hub->commit, path.text);
    if (*exists || cache_is_marked_absent(&hub->cache, hub->commit, path.text)) {
        return true;
    }
    if (find_cached_tree(hub)) {
        *exists = file_list_has(&hub->tree, path.text);
        return true;
    }
    struct remote_file remote;
    if (ask(&remote, hub, path.text, backoff_of(hub), error)) {
        *exists = remote.presence == FILE_PRESENT;
        return true;
    }
    if (is_outage(hub, error) && cache_may_stand_in(hub) && !hub_is_cache_only(hub)) {
        hub->outage = *error;
        error_prefix(error, "%s is not in the cache", path.text);
    }
    error_prefix(error, "%s", hub->title);
    return false;
}

bool hub_is_cache_only(const struct hub *hub) {
    return (hub->is_offline || hub->outage.kind != ERROR_NONE) && has_snapshot(hub) && !hub->has_tree;
}

static bool fetch_tree(struct hub *hub, struct error *error) {
    hub->has_tree = connect_for(hub, "the list of its files", error) &&
                    tree_fetch(&hub->tree, &hub->cache, hub->client, address_of(hub, NULL), backoff_of(hub), error);
    file_list_sort(&hub->tree);
    return hub->has_tree;
}

bool hub_list(struct file_list *list, struct hub *hub, struct error *error) {
    struct repository_path config;
    if (!make_path(&config, hub, "config.json", error) || !resolve(hub, config.text, error)) {
        return false;
    }
    if (!find_cached_tree(hub) && !fetch_tree(hub, error)) {
        struct error ignored;
        file_list_add_folder(list, hub->folder.text, true, &ignored);
        return false;
    }
    const size_t skipped = strlen(hub->subfolder);
    bool ok = true;
    for (size_t i = 0; ok && i < hub->tree.count; i++) {
        const char *path = hub->tree.names[i];
        if (skipped == 0 || (str_starts_with(str_of(path), hub->subfolder) && path[skipped] == '/')) {
            ok = file_list_add(list, str_of(path + skipped + (skipped > 0)), error);
        }
    }
    return ok;
}

bool hub_has_locally(const struct hub *hub, const char *name) {
    struct repository_path path;
    struct error ignored;
    return *hub->commit && make_path(&path, hub, name, &ignored) && cache_has_file(&hub->cache, hub->commit, path.text);
}

static bool fetch_uncached(struct hub *hub, const char *path, struct error *error) {
    hub->outage.kind = ERROR_NONE; // the cache cannot stand in for this file, so the hub gets another chance
    struct remote_file remote = {.presence = FILE_ABSENT};
    if (!cache_is_marked_absent(&hub->cache, hub->commit, path) && !ask(&remote, hub, path, patient, error)) {
        return false;
    }
    if (remote.presence != FILE_PRESENT) {
        return FAIL(error, ERROR_FILE, "there is no %s at this revision, and the model needs it", path);
    }
    if (!download_file(&hub->cache, hub->client, address_of(hub, path), &remote, &hub->reporter, error)) {
        error_prefix(error, "%s", path);
        return false;
    }
    return true;
}

bool hub_fetch(struct hub *hub, const char *name, struct error *error) {
    struct repository_path path;
    if (!make_path(&path, hub, name, error) || !resolve(hub, path.text, error)) {
        return false;
    }
    if (!cache_has_file(&hub->cache, hub->commit, path.text) && !fetch_uncached(hub, path.text, error)) {
        error_prefix(error, "%s", hub->title);
        return false;
    }
    // The ref is written last, so that it never points to a snapshot that does not exist.
    if (hub->has_answered && strcmp(hub->revision, hub->commit) != 0) {
        cache_write_ref(&hub->cache, hub->revision, hub->commit);
    }
    return true;
}

const char *hub_commit(const struct hub *hub) {
    return *hub->commit ? hub->commit : NULL;
}

const char *hub_folder(const struct hub *hub) {
    return *hub->commit ? hub->folder.text : hub->title;
}

#include "checkpoint/hub/tree.h"

#include "json/print.h"

enum { TREE_FORMAT_VERSION = 1, MAX_PAGE_SIZE = 16 << 20, MAX_PAGES = 1000 };

bool tree_read(struct file_list *list, const struct cache *cache, const char *commit) {
    struct arena arena = {0};
    struct error ignored;
    const struct cache_path path = cache_tree_path(cache, commit);
    const struct json *tree = json_parse_file(path.text, &arena, &ignored);
    const struct json *files = json_get(tree, "files");
    int64_t version = 0;
    bool ok = json_integer(&version, json_get(tree, "format_version")) && version == TREE_FORMAT_VERSION &&
              json_is(files, JSON_OBJECT);
    for (size_t i = 0; ok && i < files->count; i++) {
        ok = file_list_add(list, files->members[i].name, &ignored);
    }
    if (!ok) {
        file_list_free(list);
    }
    arena_free(&arena);
    return ok;
}

static bool gather_page(void *context, const struct reply *reply, struct str piece, struct error *error) {
    (void)reply;
    struct bytes *page = context;
    if (page->size + piece.size > MAX_PAGE_SIZE) {
        return FAIL(error, ERROR_NETWORK, "a page of the hub's list of files is over %d MiB", MAX_PAGE_SIZE >> 20);
    }
    bytes_append(page, piece);
    return !page->failed || FAIL_MEMORY(error);
}

static void copy_member(struct bytes *record, const char *before, const char *name, const struct json *value) {
    if (value) {
        json_print_key(record, before, str_of(name));
        json_print(record, value);
    }
}

// Adds one page's files to the list, and to the record that the cache will keep.
static bool read_page(struct file_list *list, struct bytes *record, struct str page, const char *origin,
                      struct error *error) {
    struct arena arena = {0};
    struct error ignored;
    const struct json *entries = json_parse(page, (struct json_rules){0}, &arena, &ignored);
    bool is_valid = json_is(entries, JSON_ARRAY);
    bool ok = true;
    for (size_t i = 0; ok && is_valid && i < entries->count; i++) {
        const struct json *entry = &entries->items[i];
        const struct str path = json_string(json_get(entry, "path"));
        is_valid = path.size > 0;
        if (!is_valid || str_is(json_string(json_get(entry, "type")), "directory")) {
            continue;
        }
        json_print_key(record, list->count ? ",\n" : "\n", path);
        bytes_append(record, STR("{\"size\":"));
        json_print(record, json_get(entry, "size"));
        copy_member(record, ",", "blob_id", json_get(entry, "oid"));
        copy_member(record, ",", "lfs_sha256", json_get(json_get(entry, "lfs"), "oid"));
        copy_member(record, ",", "lfs_size", json_get(json_get(entry, "lfs"), "size"));
        copy_member(record, ",", "xet_hash", json_get(entry, "xetHash"));
        bytes_append_char(record, '}');
        ok = file_list_add(list, path, error);
    }
    arena_free(&arena);
    return ok && (is_valid || FAIL(error, ERROR_NETWORK, "%s gave no valid list of files; " NOT_A_HUB, origin));
}

bool tree_fetch(struct file_list *list, const struct cache *cache, struct client *client, struct hub_address address,
                struct backoff backoff, struct error *error) {
    const char *origin = client_origin(client);
    struct bytes page = {0};
    struct bytes record = {0};
    bytes_printf(&record, "{\"format_version\":%d,\"files\":{", TREE_FORMAT_VERSION);
    char query[REPLY_QUERY_SIZE] = "recursive=true&expand=false";
    bool ok = true;
    for (size_t pages = 1, has_next = true; ok && has_next; pages++) {
        struct reply reply;
        enum attempt attempt;
        struct backoff of_page = backoff;
        do {
            bytes_clear(&page);
            attempt = client_get_tree(&reply, client, address, query, (struct sink){gather_page, &page}, error);
        } while (attempt == ATTEMPT_MAY_REPEAT && client_back_off(&of_page, client, &reply, error));
        ok = attempt == ATTEMPT_SUCCEEDED && read_page(list, &record, bytes_str(&page), origin, error);
        has_next = reply.has_next_page;
        memcpy(query, reply.next_query, sizeof query);
        if (ok && has_next && (!*query || pages == MAX_PAGES)) {
            ok = FAIL(error, ERROR_NETWORK, "%s gave a list of files whose end cannot be reached; " NOT_A_HUB, origin);
        }
    }
    bytes_append(&record, STR("}}\n"));
    if (!ok) {
        file_list_free(list);
    } else if (!record.failed) {
        cache_write_tree(cache, address.revision, bytes_str(&record));
    }
    bytes_free(&page);
    bytes_free(&record);
    return ok;
}

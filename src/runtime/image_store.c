#include "runtime/image_store.h"

#include <stdlib.h>

#include "base/large_block.h"
#include "base/numbers.h"
#include "image/decode.h"

static void leave_staging(struct stored_pixels *entry) {
    if (entry->staging) {
        entry->staging->is_free = true;
        entry->staging = NULL;
    }
}

static void free_entry(struct stored_pixels *entry) {
    leave_staging(entry);
    large_block_free(entry->data);
    arena_free(&entry->arena);
    free(entry);
}

// Unlocks the store, and only then frees what is over the limit.
static void trim_and_unlock(struct image_store *store, size_t idle_limit) {
    struct stored_pixels *dropped = NULL;
    for (struct link *link = store->lru.next; link != &store->lru && store->idle_bytes > idle_limit;) {
        struct stored_pixels *entry = LIST_ITEM(link, struct stored_pixels, link);
        link = link->next;
        if (entry->holders == 0) {
            store->idle_bytes -= entry->bytes;
            list_remove(&entry->link);
            entry->next_dropped = dropped;
            dropped = entry;
        }
    }
    pthread_mutex_unlock(&store->lock);
    while (dropped) {
        struct stored_pixels *entry = dropped;
        dropped = entry->next_dropped; // NOLINT(clang-analyzer-unix.Malloc): it takes two links for one entry
        free_entry(entry);
    }
}

static void hold(struct image_keeper *keeper) {
    struct stored_pixels *entry = (struct stored_pixels *)keeper;
    pthread_mutex_lock(&entry->store->lock);
    entry->holders++;
    pthread_mutex_unlock(&entry->store->lock);
}

static void release(struct image_keeper *keeper) {
    struct stored_pixels *entry = (struct stored_pixels *)keeper;
    struct image_store *store = entry->store;
    pthread_mutex_lock(&store->lock);
    const bool is_last = --entry->holders == 0;
    const bool is_kept = !list_is_empty(&entry->link) && entry->bytes <= store->idle_limit;
    store->busy_bytes -= is_last ? entry->bytes : 0;
    if (is_last && is_kept) {
        store->idle_bytes += entry->bytes;
        list_move_to_end(&store->lru, &entry->link);
    } else if (is_last) {
        list_remove(&entry->link);
    }
    trim_and_unlock(store, store->idle_limit);
    if (is_last && !is_kept) {
        free_entry(entry);
    }
}

void image_store_init(struct image_store *store, size_t busy_limit, size_t idle_limit) {
    *store =
        (struct image_store){.lock = PTHREAD_MUTEX_INITIALIZER, .busy_limit = busy_limit, .idle_limit = idle_limit};
    list_init(&store->lru);
}

void image_store_use_staging(struct image_store *store, uint8_t *staging) {
    for (size_t i = 0; staging && i < IMAGE_STAGING_BLOCKS; i++) {
        store->staging[i].memory = staging + i * IMAGE_STAGING_BYTES;
        store->staging[i].is_free = true;
    }
}

void image_store_clear(struct image_store *store) {
    pthread_mutex_lock(&store->lock);
    for (struct link *link = store->lru.next; link != &store->lru;) {
        struct stored_pixels *entry = LIST_ITEM(link, struct stored_pixels, link);
        link = link->next;
        if (entry->holders > 0) {
            list_remove(&entry->link);
        }
    }
    trim_and_unlock(store, 0);
}

void image_store_destroy(struct image_store *store) {
    if (store->lru.next) {
        image_store_clear(store);
        pthread_mutex_destroy(&store->lock);
    }
}

// Takes a reference to `found` unless it is NULL, and unlocks the store.
static struct stored_pixels *hold_and_unlock(struct image_store *store, struct stored_pixels *found) {
    if (found && found->holders++ == 0) {
        store->idle_bytes -= found->bytes;
        store->busy_bytes += found->bytes;
    }
    pthread_mutex_unlock(&store->lock);
    return found;
}

struct stored_pixels *image_store_find(struct image_store *store, const uint8_t key[IMAGE_KEY_SIZE]) {
    struct stored_pixels *found = NULL;
    pthread_mutex_lock(&store->lock);
    for (struct link *link = store->lru.previous; link != &store->lru && !found; link = link->previous) {
        struct stored_pixels *entry = LIST_ITEM(link, struct stored_pixels, link);
        found = memcmp(entry->image.key, key, IMAGE_KEY_SIZE) == 0 ? entry : NULL;
    }
    return hold_and_unlock(store, found);
}

struct stored_pixels *image_store_reserve(struct image_store *store, const struct image *image, size_t bytes,
                                          struct error *error) {
    struct stored_pixels *entry = malloc(sizeof *entry);
    if (!entry) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    *entry = (struct stored_pixels){
        {hold, release}, *image, .store = store, .bytes = max_size(bytes, IMAGE_STORE_LEAST_BYTES), .holders = 1};
    entry->image.keeper = &entry->keeper;
    list_init(&entry->link);
    pthread_mutex_lock(&store->lock);
    const bool fits = store->busy_bytes + entry->bytes <= store->busy_limit;
    store->busy_bytes += fits ? entry->bytes : 0;
    pthread_mutex_unlock(&store->lock);
    if (!fits) {
        free(entry);
        error_set(error, ERROR_OVERLOADED,
                  "The images in flight would take more than %zu MiB decoded: try again shortly",
                  store->busy_limit >> 20);
        return NULL;
    }
    return entry;
}

uint8_t *image_store_alloc_pixels(struct stored_pixels *entry, size_t size) {
    for (size_t i = 0; size <= IMAGE_STAGING_BYTES && i < IMAGE_STAGING_BLOCKS; i++) {
        struct staging_block *block = &entry->store->staging[i];
        if (atomic_exchange(&block->is_free, false)) {
            entry->staging = block;
            return block->memory;
        }
    }
    return entry->data = large_block_take(size);
}

static struct stored_pixels *find_idle_in_staging(struct image_store *store) {
    struct stored_pixels *found = NULL;
    pthread_mutex_lock(&store->lock);
    for (struct link *link = store->lru.next; link != &store->lru && !found; link = link->next) {
        struct stored_pixels *entry = LIST_ITEM(link, struct stored_pixels, link);
        found = entry->holders == 0 && entry->staging ? entry : NULL;
    }
    return hold_and_unlock(store, found);
}

void image_store_vacate_staging(struct image_store *store) {
    for (size_t i = 0; i < IMAGE_STAGING_BLOCKS; i++) {
        if (!store->staging[i].memory || store->staging[i].is_free) {
            return;
        }
    }
    struct stored_pixels *entry = find_idle_in_staging(store);
    if (!entry) {
        return;
    }
    const size_t size = image_pixel_bytes(entry->image.width, entry->image.height);
    uint8_t *copy = large_block_take(size);
    if (copy) {
        memcpy(copy, entry->image.pixels, size);
    }
    pthread_mutex_lock(&store->lock);
    if (copy && entry->holders == 1) { // another holder would point into the block
        entry->image.pixels = entry->data = copy;
        copy = NULL;
        leave_staging(entry);
    }
    pthread_mutex_unlock(&store->lock);
    large_block_free(copy);
    release(&entry->keeper);
}

void image_store_publish(struct stored_pixels *entry, size_t bytes) {
    struct image_store *store = entry->store;
    pthread_mutex_lock(&store->lock);
    bytes = max_size(bytes, IMAGE_STORE_LEAST_BYTES);
    store->busy_bytes = store->busy_bytes - entry->bytes + bytes;
    entry->bytes = bytes;
    list_move_to_end(&store->lru, &entry->link);
    pthread_mutex_unlock(&store->lock);
}

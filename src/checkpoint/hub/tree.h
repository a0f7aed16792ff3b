// The list of all files at one commit of a repository, which the hub calls its tree. A commit never changes, so the
// list is fetched once and kept in the cache, in the form that huggingface_hub reads and writes.
#pragma once

#include "checkpoint/file_list.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/client.h"

// Returns false, with an empty list, if the cache holds no valid list.
bool tree_read(struct file_list *list, const struct cache *cache, const char *commit);

// Asks the hub, page by page, and caches the list. `address.revision` is the commit. A failure leaves the list empty.
bool tree_fetch(struct file_list *list, const struct cache *cache, struct client *client, struct hub_address address,
                struct backoff backoff, struct error *error);

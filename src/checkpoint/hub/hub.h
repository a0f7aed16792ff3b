// One revision of a hub repository: what the cache can answer, when to ask the hub, and what to do without it.
// These are the hub's half of source.h; each `name` has passed is_inner_path.
#pragma once

#include "base/error.h"
#include "base/reporter.h"
#include "checkpoint/file_list.h"

struct hub;

struct hub *hub_open(const char *repository, const char *revision, const char *subfolder, struct reporter reporter,
                     struct error *error);
struct hub *hub_open_inside(const struct hub *hub, const char *folder, struct error *error);
void hub_close(struct hub *hub);

bool hub_has(bool *exists, struct hub *hub, const char *name, struct error *error);
bool hub_has_locally(const struct hub *hub, const char *name);
bool hub_is_cache_only(const struct hub *hub);
bool hub_list(struct file_list *list, struct hub *hub, struct error *error);

// Makes sure that the file is in hub_folder().
bool hub_fetch(struct hub *hub, const char *name, struct error *error);

// Returns NULL until the commit is known.
const char *hub_commit(const struct hub *hub);

// Returns the model's folder in the cache, or its name on the hub until the commit is known.
const char *hub_folder(const struct hub *hub);

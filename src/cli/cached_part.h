// Tells `models` and `rm` which cached files belong to a model of the catalog.
#pragma once

#include "checkpoint/hub/cleanup.h"
#include "models/catalog.h"

// Models may share a repository, each in a folder or at a revision. A model owns every file that no other one does.
struct cache_selection cached_part_of(const struct known_model *model);

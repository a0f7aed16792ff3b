// Which of the cached files belong to a model with a short name.
#pragma once

#include "checkpoint/hub/cleanup.h"
#include "models/catalog.h"

// Some models share a repository, each in a folder or at a revision. A model owns all but the others' own.
struct cache_selection cached_part_of(const struct known_model *model);

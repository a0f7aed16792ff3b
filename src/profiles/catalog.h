// The table of profiles and of the models that have short names.
#pragma once

#include "profiles/profile.h"

#define DEFAULT_MODEL "laya"

// NULL if there is none of that short name, or past the last index.
const struct known_model *catalog_find(const char *name);
const struct known_model *catalog_at(size_t index);

// The profile of a model from this table. Knowing it spares the hub a question about another profile's files.
const struct profile *catalog_profile_of(const struct known_model *model);

// The profile that recognises the files. If none does, the error says what they are.
const struct profile *catalog_recognise(struct source *source, struct error *error);

// Refuses a model that holds a head, a decision config or code that its profile would not read, unless `zero_shot`.
// `repository` is its hub id, or NULL for a folder.
bool catalog_check_files(const struct profile *profile, struct origin origin, const char *repository, bool zero_shot,
                         struct error *error);

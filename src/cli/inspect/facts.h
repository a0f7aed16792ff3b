// A model's structure, its tensors and the memory that it needs, as text.
#pragma once

#include "base/bytes.h"
#include "runtime/registry.h"

// For a lineup of one model. One that did not open shows as much as was read, and gives false.
bool inspect_facts(struct bytes *out, const struct registry *registry, bool is_open, const onepass_options *options,
                   bool each_tensor, struct error *error);

// Between the public header's structs and ours.
#pragma once

#include "models/common/family.h"
#include "onepass.h"

// Copies a caller's struct, which starts with its size, into ours: members that the caller's version lacks are zero.
// Fails if the caller set a member that our version lacks.
bool read_sized_struct(void *ours, size_t our_size, const void *theirs, const char *name, struct error *error);

// All but the options of the devices and the calibrations, which those check.
bool options_check(const onepass_options *options, struct error *error);

struct layout_options layout_options_of(const onepass_options *options);
struct reporter reporter_of(const onepass_options *options);
onepass_status status_of(const struct error *error);

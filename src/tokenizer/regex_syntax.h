// tokenizer.json's patterns are written for Oniguruma. This respells them for PCRE2, and refuses whatever the two
// would read differently.
#pragma once

#include "base/bytes.h"
#include "base/error.h"

bool regex_translate(struct bytes *out, struct str pattern, struct error *error);

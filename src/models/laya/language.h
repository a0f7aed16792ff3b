// Tells English from everything else. The two mistakes differ in cost: the multilingual weights read English well, and
// the English ones read little else. So text is English only where its words lean that way, and undecided
// where they lean neither way.
#pragma once

#include "json/json.h"

enum language { LANGUAGE_UNDECIDED, LANGUAGE_ENGLISH, LANGUAGE_OTHER_LATIN, LANGUAGE_OTHER_SCRIPT };

// From the first few thousand bytes of the state's strings. Keys, which are English in most programs, do not count.
enum language language_of(const struct json *state);

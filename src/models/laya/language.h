// Tells English from other languages. The multilingual weights read English well, but the English weights read little
// else. So a text counts as English only if its words lean that way.
#pragma once

#include "json/json.h"

enum language { LANGUAGE_UNDECIDED, LANGUAGE_ENGLISH, LANGUAGE_OTHER_LATIN, LANGUAGE_OTHER_SCRIPT };

// Judges the first few thousand bytes of the state's strings. Keys are ignored, since they are usually English.
enum language language_of(const struct json *state);

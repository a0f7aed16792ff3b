// What the first bytes of a file declare: a byte-order mark, or the signature of a format that is not text.
#pragma once

#include "base/error.h"

// As iconv names it. NULL if there is no mark.
const char *encoding_of_mark(struct str start);

// Fails, with the cure, if the file starts as a workbook, an archive or another file that is not text.
bool refuse_binary(struct str start, struct error *error);

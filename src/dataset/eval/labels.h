// Which option a label names, as people write labels.
#pragma once

#include "dataset/table/names.h"
#include "types/request.h"

// NAME_ABSENT or NAME_AMBIGUOUS if it names none or several.
size_t label_option(const struct question *question, struct str label);

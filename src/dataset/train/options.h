// Makes the questions of a training that has no file of them: for each column of labels, a choice among its values.
#pragma once

#include "dataset/dataset.h"

// Opens the dataset's table, reads it through, and sets the dataset's questions. Each label is COLUMN or ID=COLUMN.
bool options_make_questions(struct dataset *dataset, const char *const *labels, size_t count,
                            const struct reporter *reporter, struct error *error);

// Tells from the names of a checkpoint's files that it is not what a family takes it for. Many authors publish a
// decision model as a stock backbone with a head, a config or code beside it. Without those the backbone still answers,
// with a prompt that it was not trained on, and nothing in the probabilities shows it.
#pragma once

#include "models/common/family.h"

// How a message tells the user to go on.
#define ZERO_SHOT_CURE "turn on zero-shot (--zero-shot, or zero_shot in the library)"

// Refuses, and names, the files that would change the answers and that the family does not read.
bool foreign_files_check(const struct file_list *list, const struct family *family, struct source *source,
                         struct error *error);

// Refuses weights that are there only as GGUF or ONNX.
bool foreign_files_check_format(const struct file_list *list, struct error *error);

// The error for files that no family recognises, which says what they are.
void foreign_files_explain(struct error *error, const struct file_list *list, struct source *source);

// Tells from a checkpoint's file names that a family would misread it. Many authors publish a decision model as a
// standard backbone with a head, a config or code beside it. Without those files the backbone still answers, from a
// prompt that it was not trained on, and the probabilities do not show the mistake.
#pragma once

#include "models/common/family.h"

// The end of a message that suggests zero_shot, and its arguments.
#define ZERO_SHOT_CURE "turn on zero-shot (%s%s)"
#define ZERO_SHOT_NAMES                                                                                                \
    option_name("zero_shot"), strcmp(option_name("zero_shot"), "zero_shot") ? ", or zero_shot in the library" : ""

// Refuses, and names, the files that would change the answers and that the family does not read.
bool foreign_files_check(const struct file_list *list, const struct family *family, struct source *source,
                         struct error *error);

// Refuses weights that are there only as GGUF or ONNX.
bool foreign_files_check_format(const struct file_list *list, struct error *error);

// Sets an error that describes files which no family recognises.
void foreign_files_explain(struct error *error, const struct file_list *list, struct source *source);

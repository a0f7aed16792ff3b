// A request put together from flags. --choice, --score and --noul each begin a question, and the flags after one
// add to it.
#pragma once

#include "base/bytes.h"
#include "base/error.h"
#include "types/request.h"

// A zeroed one is empty.
struct draft {
    struct bytes questions; // JSON members: all but the last question
    size_t question_count;
    struct bytes images; // JSON items

    // The last question.
    enum question_kind kind;
    const char *id; // or NULL
    const char *instructions;
    struct bytes criteria; // JSON members or items
};

// For struct flag, with a draft as the target.
bool take_choice(void *target, const char *value, struct error *error);
bool take_score(void *target, const char *value, struct error *error);
bool take_noul(void *target, const char *value, struct error *error);
bool take_options(void *target, const char *value, struct error *error);
bool take_option(void *target, const char *value, struct error *error);
bool take_image(void *target, const char *value, struct error *error);
bool take_id(void *target, const char *value, struct error *error);

// Call once, after the last flag.
bool draft_end(struct draft *draft, struct error *error);

void draft_print(struct bytes *body, const struct draft *draft, struct str state);
void draft_free(struct draft *draft);

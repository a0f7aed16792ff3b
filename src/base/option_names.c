#include "base/option_names.h"

#include <string.h>

static const struct option_spelling *registered;

void option_names_register(const struct option_spelling *spellings) {
    registered = spellings;
}

const char *option_name(const char *name) {
    for (const struct option_spelling *option = registered; option && option->name; option++) {
        if (strcmp(option->name, name) == 0) {
            return option->spelling;
        }
    }
    return name;
}

// Lets a message name an option in its reader's own spelling. A C or Python caller sets `max_len`, and the user of the
// command passes `--max-len`. Code below cli/ uses the first spelling, and the command registers the second.
#pragma once

struct option_spelling {
    const char *name; // the field of onepass_options, or of the struct that the lower layer takes
    const char *spelling;
};

// Registers the spellings for the whole process, before it starts any thread. The list ends with a NULL name.
void option_names_register(const struct option_spelling *spellings);

// Returns the registered spelling of an option, or `name` itself if it has none.
const char *option_name(const char *name);

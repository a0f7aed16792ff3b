// A family is all that is particular to one family of models: its files, how it lays a request out as tokens, and how
// it reads the logits. To add one, write its file and list it in catalog.c.
#pragma once

#include "arch/adapter.h"
#include "arch/net_spec.h"
#include "checkpoint/source.h"
#include "image/sizing.h"
#include "tokenizer/tokenizer.h"
#include "types/answers.h"
#include "types/plan.h"
#include "types/request.h"

// The user's choices.
struct layout_options {
    size_t max_len; // tokens in a row; 0 for the model's own
    bool truncate;
    bool extras;                 // add_extras will be called
    bool is_unmerged;            // adapters
    bool text_only;              // load no vision tower
    uint32_t max_image_tokens;   // a larger image is scaled down; 0 for the default
    const char *prepared_images; // a folder, or NULL
    bool zero_shot;              // do not refuse a model for files that its family leaves unread
};

enum { DEFAULT_MAX_IMAGE_TOKENS = 4096 };
#define WHY_IMAGES_ARE_OFF ", since onepass runs with --max-image-tokens 0"

// One of the networks that a served name stands for. Each has its own layout, and so its weights, adapter and
// tokenizer. Two that come from the same folder with the same adapter are taken to be the same. The strings are static.
struct variant {
    const char *name;   // NULL where the family has no variants
    const char *folder; // that its source is rooted at, inside the model's; NULL for the model's own, as the first's is
    const char *const *aliases; // in lower case: what a request's `model` may call it. Ends with NULL, or is NULL
};

enum { MAX_VARIANTS = 4 };

struct variants {
    struct variant items[MAX_VARIANTS];
    size_t count;
};

// The variant with this alias, or variants->count.
static inline size_t variant_called(const struct variants *variants, struct str name) {
    for (size_t i = 0; i < variants->count; i++) {
        if (variants->items[i].aliases && str_is_among_any_case(name, variants->items[i].aliases)) {
            return i;
        }
    }
    return variants->count;
}

// The variant that answers a request.
struct route {
    size_t variant;
    const char *reason; // a static phrase, or NULL
    const char *name;   // the variant's, which the caller fills in
};

// Where a model comes from.
struct origin {
    struct source *source;
    const char *short_name;               // or NULL
    struct variant variant;               // the one to open
    bool is_folder;                       // the user's own, not a hub repository
    bool is_known;                        // named by a short name
    const struct known_model *known_base; // that name's base, or NULL
    bool text_only;                       // as in layout_options
    struct reporter reporter;             // for what else it takes from the hub
};

enum { MAX_IMPORTS = 6 };

// What a family makes of a model's files. It is read-only after `open`, and lives in the settings' arena.
struct layout {
    struct net_spec net;
    struct tokenizer *tokenizer; // the caller closes it, also when `open` fails
    // Where the weights are, if not in the model's own source: an adapter's base model. The caller closes it.
    struct source *base;
    const char *adapter; // the folder of the model's own source, "" for its root, with a PEFT adapter to merge; or NULL
    struct bare_adapter bare_adapter;          // or one in another file of it
    struct tensor_import imports[MAX_IMPORTS]; // from the model's own source, up to the first without a file
    const char *release_date;                  // YYYY-MM-DD, where the files give one
    const void *details;                       // the family's own

    // Set by vision_open, where net.images says that it reads images.
    struct image_rule image_rule;
    uint32_t max_image_tokens;
    const struct image_marks *image_marks;
    const struct prepared_images *prepared_images; // or NULL
    const char *why_text_only;                     // ", since ...", for a model of a kind that reads images; or NULL
};

// One request on its way through a family.
struct decision {
    struct arena *arena; // holds everything below, until the response is printed
    const struct request *request;
    // One for each of the request's images, with its key and target size. The pixels come between prepare and the run.
    const struct image *images;
    struct plan plan;
    // Set by `prepare` if one plan may not be enough. `finish` then runs after each plan, and sets the next plan or an
    // empty one. It then runs on a device's worker, so slow work, such as tokenizing, belongs in `prepare`.
    bool has_rounds;
    struct answers answers; // the caller allocates the items and their zeroed probabilities
    void *progress;         // the family's own, from prepare to the last finish
};

// A published model with a short name.
struct known_model {
    const char *name;
    const char *repository;
    const char *revision;  // a commit
    const char *subfolder; // or NULL
    const char *description;
    const char *release_date;       // YYYY-MM-DD, or NULL
    unsigned megabytes;             // of its weights on the hub, less its base's
    const char *licence;            // of its weights, or NULL where it is unconfirmed
    const struct known_model *base; // the repository, revision and size that an adapter also needs, or NULL
};

#define APACHE_LICENCE "Apache-2.0"

struct family {
    const char *name;
    const char *description;                // of a model that has no short name
    const char *own_files[3];               // the heads and decision configs that it reads at a model's root; then NULL
    bool is_zero_shot;                      // it asks any model of an architecture zero-shot, with a prompt of ours
    const struct known_model *known_models; // ends with a NULL name
    enum dialect dialect;                   // that its models answer beside the standard one
    bool takes_state_images;                // a state {"images": [...]} is a list of images, and not data
    bool answers_labels;                    // set and span questions

    // The keys of a request or of a question that only some models read, and that this one does. Ends with NULL, or is
    // NULL. protocol/keys.c says where each may stand, and refuses it for every other model.
    const char *const *own_keys;

    bool (*recognise)(bool *matches, struct source *source, struct error *error);

    // Optional. Lists the variants that the files hold. Without it, or if it lists none, there is one with no name.
    bool (*find_variants)(struct variants *variants, struct origin origin, struct error *error);

    // Optional. Picks one of them for a valid request, or refuses it. `route` starts at the first. Thread-safe.
    bool (*route)(struct route *route, const struct variants *variants, const struct request *request,
                  struct error *error);

    // Reads one variant's configs and tokenizer, not the weights. Faults go to settings->error.
    bool (*open)(struct layout *layout, struct origin origin, struct layout_options options, struct settings *settings);

    // Optional. Copies the few tensors that `finish` computes with, which the net must list as unused.
    bool (*read_weights)(struct layout *layout, const struct weights *weights, struct arena *arena,
                         struct error *error);

    // Validates the whole request and sets the plan. Many threads call these two at once.
    bool (*prepare)(struct decision *decision, const struct layout *layout, struct error *error);

    // Takes the plan's readouts, all finite, and fills the answers. It runs once, on the thread that waits for the
    // response, so it may be slow. The exception is a decision with `has_rounds`.
    bool (*finish)(struct decision *decision, const struct layout *layout, const float *readouts, struct error *error);

    // Optional, for --extras. Adds the model's own fields to the final answers, with extras.h. False when out of
    // memory.
    bool (*add_extras)(struct decision *decision, const struct layout *layout, const struct route *route);
};

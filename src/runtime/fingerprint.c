#include "runtime/fingerprint.h"

#include "arch/adapter.h"
#include "base/numbers.h"

// From the middle of each tensor. Training moves all of a matrix, and hashing 54 GB would take longer than loading it.
enum { SAMPLE_SIZE = 1024 };

// Shards that hold only these may not have been opened.
static bool is_optional(const char *name) {
    return strstr(name, "visual.") || str_starts_with(str_of(name), "mtp.");
}

static void add_tensors(struct sha256 *hash, const struct weights *weights) {
    for (size_t i = 0; weights && i < weights_count(weights); i++) {
        const struct tensor *tensor = weights_at(weights, i);
        if (!is_optional(tensor->name) && tensor->size > 0) {
            const size_t size = min_size(tensor->size, SAMPLE_SIZE);
            sha256_add(hash, (struct str){tensor->name, strlen(tensor->name) + 1});
            sha256_add(hash, (struct str){(const char *)tensor->data + (tensor->size - size) / 2, size});
            weights_release(tensor);
        }
    }
}

bool model_fingerprint(char text[SHA256_TEXT_SIZE], const struct model *model, struct error *error) {
    struct sha256 hash = {0};
    add_tensors(&hash, model->weights);
    add_tensors(&hash, model->adapter ? adapter_weights(model->adapter) : NULL);
    const bool ok = sha256_peek(text, &hash, error);
    sha256_free(&hash);
    return ok;
}

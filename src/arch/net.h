// A whole network on one backend: what the engine runs.
#pragma once

#include "arch/net_spec.h"
#include "checkpoint/weights.h"

struct adapter;
struct net;
struct weight_cache;

// What a network is built from.
struct net_source {
    const struct net_spec *spec;
    const struct weights *weights;
    const struct adapter *adapter; // may be NULL
    struct weight_cache
        *weight_cache; // what the device's earlier networks were made of, for surveys or for loads; may be NULL
};

// How many pages and slots (types/chunk.h) a decoder's layers hold. An encoder has none.
struct net_pools {
    size_t kv_blocks;
    size_t states;
    size_t feature_blocks; // of FEATURE_BLOCK_TOKENS, if it takes images
};

struct net_dry_run {
    size_t kv_block_bytes; // of one page and one slot, over all layers; 0 for an encoder
    size_t state_bytes;
    size_t feature_block_bytes; // 0 if it takes no images
    size_t weight_bytes;        // on the device
    size_t buffer_bytes;        // for the backend's largest batch, with the mixers' scratch and without the pools
    size_t tensors_read;
    size_t file_bytes_read;
};

// Checks the spec against the backend's abilities and the file's tensors, with no device work.
bool net_dry_run(struct net_dry_run *dry_run, struct net_source source, struct backend *backend, struct error *error);

// `survey` is what net_dry_run gave for the same arguments. The source's files may be closed afterwards.
struct net *net_load(struct net_source source, const struct net_dry_run *dry_run, struct net_pools pools,
                     struct backend *backend, struct reporter reporter, const char *task, struct error *error);

// Its device memory goes with the backend.
void net_free(struct net *net);

forward_function net_forward; // of a batch of tokens

// The pass for a batch. A batch of one image fills its pages of the feature pool, by the tower or from the image's own
// features, and gives one logit: 0, or NaN if a feature is not finite.
struct pass net_pass(const struct net *net, const struct batch *batch);

enum image_input net_image_input(const struct net *net);

// A decoder takes causal segments, and batches of chunks.
bool net_spec_is_decoder(const struct net_spec *spec);
bool net_is_decoder(const struct net *net);
bool net_sees_whole_path(const struct net *net);

// Prefixes of the tensors that are never read, such as a vision tower's. The list ends with NULL, or is NULL.
const char *const *net_spec_skipped(const struct net_spec *spec);

// The floats that a pick gives: 1, or PIECE_VALUES.
size_t net_pick_size(const struct net *net);

// As given to net_load.
struct net_pools net_pools_of(const struct net *net);

// The longest segment of an encoder, or the longest path of a decoder.
size_t net_max_length(const struct net *net);

// Refuses a segment that would make a backend read out of bounds, or that this network cannot run. It counts the
// tokens of the segment's ancestors, which must have been accepted before it. An image has at most the
// capacity.image_tokens of the network's backend.
bool net_accepts(const struct net *net, const struct segment *segment, struct error *error);

// The cost, in multiply-adds, of `length` tokens that follow `first` others in their path (none, in an encoder).
double net_work(const struct net *net, size_t first, size_t length);

// The same for an image's own pass.
double net_image_work(const struct net *net, const struct image *image);

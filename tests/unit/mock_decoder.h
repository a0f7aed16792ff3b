// A mock device for a decoder. Its KV blocks and recurrent states hold token ids, and a logit is a hash of everything
// that its token saw through them. A logit therefore equals mock_logit only if every token of the path saw exactly its
// own past. The device also checks each batch against the rules in chunk.h.
#pragma once

#include <stdatomic.h>

#include "arch/net.h"

enum { MOCK_LOGGED_PASSES = 256, MOCK_BAD_IMAGE = 255 /* as the first byte of its key */ };

struct mock_decoder {
    struct backend base;
    atomic_int permits;                // passes that may finish; negative for any number
    atomic_int fault_period;           // one pass in this many fails, and spoils all that it writes; 0 for none
    atomic_int passes;                 // passes started, not counting the warm-up
    atomic_bool holds_pass;            // a pass that interrupts no other stays paused before it computes anything
    atomic_int held_passes;            // passes that have been paused in that way
    atomic_int nested_passes;          // passes that interrupted another
    _Atomic(const char *) broken_rule; // the first rule that a batch broke, or NULL
    struct batch_size sizes[MOCK_LOGGED_PASSES];
    struct mock_memory *memory;
};

// Token ids must be above 0, except in the warm-up, which takes 10 microseconds a token.
// Set `base.nested_capacity` afterwards to let a pass be paused, which happens before it computes anything.
void mock_decoder_init(struct mock_decoder *device, struct batch_size capacity, unsigned depth, struct net_pools pools);
void mock_decoder_free(struct mock_decoder *device);

// Returns the number that stands for the features of one of an image's tokens.
int32_t mock_feature(const struct image *image, uint32_t token);

// Returns a hash, above 0, of all the inputs of one token.
int32_t mock_token(int32_t id, uint32_t position, struct grid_place place);

// Takes a path as one mock_token for each token, and gives the hidden state that each token must get.
void mock_states(uint64_t *states, const int32_t *ids, size_t length);
float mock_logit(uint64_t state, uint32_t table_row);

// Learns what the training rows look like, so that a state unlike them can be marked for review.
#pragma once

#include "base/thread_pool.h"
#include "dataset/train/features.h"

// Sets the head's Cholesky factor and its limit of novelty. Sets `is_novel` for each row that passes the limit while
// its fold is held out, which one row in twenty does.
bool novelty_fit(struct trained_head *head, bool *is_novel, const struct features *features, struct thread_pool *pool,
                 struct arena *arena, struct error *error);

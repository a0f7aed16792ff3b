// Memory for buffers of megabytes that live briefly. Faulting in a screenshot's pages takes as long as decoding it, so
// the process keeps a few that were freed.
#pragma once

#include <stddef.h>

enum { LARGE_BLOCK_SPARES = 4, LARGE_BLOCK_MOST_KEPT = 16 << 20 };

// As malloc, for any size and thread.
void *large_block_take(size_t size);

// As free. It takes malloc's blocks too.
void large_block_free(void *block);

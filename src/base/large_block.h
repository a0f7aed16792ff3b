// An allocator for short-lived buffers of megabytes. Faulting in a screenshot's pages takes as long as decoding it, so
// the process keeps a few freed blocks for reuse.
#pragma once

#include <stddef.h>

enum { LARGE_BLOCK_SPARES = 4, LARGE_BLOCK_MOST_KEPT = 16 << 20 };

// Works like malloc, for any size and from any thread.
void *large_block_take(size_t size);

// Works like free, and also accepts blocks from malloc.
void large_block_free(void *block);

#include "base/large_block.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/os.h"

enum { LEAST_KEPT = 1 << 20 };

// A reused block would hide an overrun or a late use from AddressSanitizer.
#ifdef __SANITIZE_ADDRESS__
enum { KEEPS_SPARES = 0 };
#else
enum { KEEPS_SPARES = 1 };
#endif

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *spares[LARGE_BLOCK_SPARES]; // the newest first, then NULLs

// Returns a spare at most an eighth above `size`. A larger one would hold memory that its user does not count.
static void *take_spare(size_t size) {
    void *block = NULL;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < LARGE_BLOCK_SPARES && spares[i] && !block; i++) {
        const size_t room = os_block_size(spares[i]);
        if (room >= size && room - size <= size / 8) {
            block = spares[i];
            memmove(spares + i, spares + i + 1, (LARGE_BLOCK_SPARES - 1 - i) * sizeof *spares);
            spares[LARGE_BLOCK_SPARES - 1] = NULL;
        }
    }
    pthread_mutex_unlock(&lock);
    return block;
}

void *large_block_take(size_t size) {
    void *block = size >= LEAST_KEPT ? take_spare(size) : NULL;
    return block ? block : malloc(size);
}

void large_block_free(void *block) {
    const size_t room = os_block_size(block);
    if (KEEPS_SPARES && room >= LEAST_KEPT && room <= LARGE_BLOCK_MOST_KEPT) {
        pthread_mutex_lock(&lock);
        void *oldest = spares[LARGE_BLOCK_SPARES - 1];
        memmove(spares + 1, spares, (LARGE_BLOCK_SPARES - 1) * sizeof *spares);
        spares[0] = block;
        pthread_mutex_unlock(&lock);
        block = oldest;
    }
    free(block);
}

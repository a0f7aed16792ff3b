// Persistent threads that share out numbered tasks. One thread at a time uses a pool, and works as its thread 0.
//
// Each thread starts on its own range of consecutive tasks, so a task may prefetch for the next one. A thread that runs
// out steals half of what another has left. No job waits for a thread that has not begun, so a busy machine costs only
// the cores that it takes away.
#pragma once

#include "base/error.h"

enum { THREAD_POOL_MAX_THREADS = 1024 };

struct thread_pool;

typedef void task_function(const void *job, size_t task, unsigned thread);

struct thread_pool *thread_pool_create(unsigned threads, struct error *error);
void thread_pool_free(struct thread_pool *pool);

// Calls `function` once for each task below `task_count`, which is under 2^32, and returns when all have ended.
void thread_pool_run(struct thread_pool *pool, task_function *function, const void *job, size_t task_count);

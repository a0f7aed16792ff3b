// Writes lines to a descriptor from a thread of its own, so that nobody else waits for the reader. A pipe, a paused
// terminal and a stalled disk can all block a write for ever, and poll() does not tell that beforehand.
#pragma once

#include <stdint.h>

#include "base/str.h"

// Returns NULL, and sets errno, on failure.
struct log_writer *log_writer_open(int descriptor);

// Queues a line, or drops it if a mebibyte is waiting already.
void log_writer_put(struct log_writer *writer, struct str line);

// Counts the lines that found no room or could not be written.
uint64_t log_writer_dropped(struct log_writer *writer);

// Waits up to a second for the queued lines to be written.
void log_writer_flush(struct log_writer *writer);

// Never waits for the reader. A thread that is still writing frees the writer when it is done. Takes NULL.
void log_writer_close(struct log_writer *writer);

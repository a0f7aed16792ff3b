#include "server/http/log_writer.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/numbers.h"
#include "server/http/socket.h"

enum { MAX_QUEUED_SIZE = 1 << 20 };
static const double FLUSH_SECONDS = 1;

struct log_writer {
    int descriptor;
    pthread_t thread;
    _Atomic(uint64_t) dropped_lines;
    struct bytes taken; // what the thread is writing

    pthread_mutex_t lock; // guards the rest
    pthread_cond_t changed;
    struct bytes queued;
    bool is_busy; // some line is queued or being written
    bool is_closed;
    bool is_abandoned; // the thread must free the writer
};

// A pipe never mixes a write of up to PIPE_BUF bytes with another writer's, so each write ends with a line.
static size_t next_piece_size(struct str text) {
    const char *end = memrchr(text.data, '\n', min_size(text.size, PIPE_BUF));
    return end ? (size_t)(end + 1 - text.data) : text.size;
}

static void write_lines(struct log_writer *writer, struct str text) {
    while (text.size) {
        const ssize_t size = write(writer->descriptor, text.data, next_piece_size(text));
        if (size > 0) {
            text = (struct str){text.data + size, text.size - (size_t)size};
        } else if (size < 0 && (errno == EAGAIN || errno == EINTR)) {
            poll_until(&(struct pollfd){.fd = writer->descriptor, .events = POLLOUT}, 1, INFINITY);
        } else {
            break;
        }
    }
    for (size_t i = 0; i < text.size; i++) {
        writer->dropped_lines += text.data[i] == '\n';
    }
}

static void free_writer(struct log_writer *writer) {
    bytes_free(&writer->queued);
    bytes_free(&writer->taken);
    pthread_cond_destroy(&writer->changed);
    pthread_mutex_destroy(&writer->lock);
    free(writer);
}

static void *run(void *argument) {
    struct log_writer *writer = argument;
    pthread_mutex_lock(&writer->lock);
    while (!writer->is_closed) {
        if (writer->queued.size == 0) {
            writer->is_busy = false;
            pthread_cond_broadcast(&writer->changed);
            pthread_cond_wait(&writer->changed, &writer->lock);
            continue;
        }
        const struct bytes emptied = writer->taken;
        writer->taken = writer->queued;
        writer->queued = emptied;
        pthread_mutex_unlock(&writer->lock);
        write_lines(writer, bytes_str(&writer->taken));
        bytes_clear(&writer->taken);
        pthread_mutex_lock(&writer->lock);
    }
    const bool is_abandoned = writer->is_abandoned;
    pthread_mutex_unlock(&writer->lock);
    if (is_abandoned) {
        free_writer(writer);
    }
    return NULL;
}

struct log_writer *log_writer_open(int descriptor) {
    struct log_writer *writer = calloc(1, sizeof *writer);
    if (!writer) {
        return NULL;
    }
    writer->descriptor = descriptor;
    pthread_mutex_init(&writer->lock, NULL);
    clock_condition_init(&writer->changed);
    const int failure = pthread_create(&writer->thread, NULL, run, writer);
    if (failure) {
        free_writer(writer);
        errno = failure;
        return NULL;
    }
    return writer;
}

void log_writer_put(struct log_writer *writer, struct str line) {
    pthread_mutex_lock(&writer->lock);
    const bool has_room =
        writer->queued.size + line.size < MAX_QUEUED_SIZE && bytes_reserve(&writer->queued, line.size);
    writer->queued.failed = false; // the queue is intact, and memory may be there for the next line
    if (has_room) {
        bytes_append(&writer->queued, line);
        writer->is_busy = true;
        pthread_cond_broadcast(&writer->changed);
    } else {
        writer->dropped_lines++;
    }
    pthread_mutex_unlock(&writer->lock);
}

uint64_t log_writer_dropped(struct log_writer *writer) {
    return writer->dropped_lines;
}

void log_writer_flush(struct log_writer *writer) {
    const double time = clock_now() + FLUSH_SECONDS;
    pthread_mutex_lock(&writer->lock);
    while (writer->is_busy && clock_wait_until(&writer->changed, &writer->lock, time)) {
    }
    pthread_mutex_unlock(&writer->lock);
}

void log_writer_close(struct log_writer *writer) {
    if (!writer) {
        return;
    }
    const pthread_t thread = writer->thread;
    pthread_mutex_lock(&writer->lock);
    const bool is_busy = writer->is_busy;
    writer->is_closed = true;
    writer->is_abandoned = is_busy;
    pthread_cond_broadcast(&writer->changed);
    pthread_mutex_unlock(&writer->lock);
    if (is_busy) {
        pthread_detach(thread);
    } else {
        pthread_join(thread, NULL);
        free_writer(writer);
    }
}

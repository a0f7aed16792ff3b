#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

bool file_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool file_is_same(const char *a, const char *b) {
    struct stat first;
    struct stat second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static bool open_regular(int *descriptor, struct stat *status, const char *path, struct error *error) {
    *descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); // a FIFO in a file's place must not hang us
    if (*descriptor < 0) {
        return FAIL(error, ERROR_FILE, "%s: %s", path, strerror(errno));
    }
    if (fstat(*descriptor, status) != 0 || !S_ISREG(status->st_mode)) {
        close(*descriptor);
        return FAIL(error, ERROR_FILE, "%s: not a regular file", path);
    }
    return true;
}

static bool read_all(char *out, int descriptor, size_t size, const char *path, struct error *error) {
    for (size_t done = 0; done < size;) {
        const ssize_t count = read(descriptor, out + done, size - done);
        if (count > 0) {
            done += (size_t)count;
        } else if (count == 0 || errno != EINTR) {
            return FAIL(error, ERROR_FILE, "%s: %s", path, count ? strerror(errno) : "it shrank while being read");
        }
    }
    return true;
}

bool file_read(struct str *contents, const char *path, size_t max_size, struct arena *arena, struct error *error) {
    int descriptor;
    struct stat status;
    if (!open_regular(&descriptor, &status, path, error)) {
        return false;
    }
    const size_t size = (size_t)status.st_size;
    bool ok;
    if (size > max_size) {
        ok = FAIL(error, ERROR_FILE, "%s: %zu bytes, over the limit of %zu for this file", path, size, max_size);
    } else {
        char *data = arena_alloc(arena, size + 1, 1);
        ok = data ? read_all(data, descriptor, size, path, error) : FAIL_MEMORY(error);
        *contents = (struct str){data, size};
    }
    close(descriptor);
    return ok;
}

// ---- Mapped files
//
// Reading a page that the file no longer has raises SIGBUS. While any file is mapped, a handler puts zeros in the
// place of such a mapping and marks it. Every other SIGBUS goes to whatever handled it before.

// A record is reused and never freed, so that the handler needs no lock.
struct mapped_file {
    struct mapped_file *next;
    const char *_Atomic start; // NULL while the record is free
    atomic_size_t size;
    atomic_bool has_faulted;
    struct stat status;
    char path[PATH_MAX];
};

static struct {
    pthread_mutex_t lock;
    struct mapped_file *_Atomic first;
    size_t count;
    bool has_handler;
    struct sigaction earlier;
} mapped = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void on_bus_error(int number, siginfo_t *info, void *context) {
    for (struct mapped_file *file = mapped.first; file; file = file->next) {
        const char *start = file->start;
        if (start && (uintptr_t)info->si_addr - (uintptr_t)start < file->size &&
            mmap((void *)start, file->size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED) {
            file->has_faulted = true;
            return;
        }
    }
    if (mapped.earlier.sa_handler == SIG_DFL || mapped.earlier.sa_handler == SIG_IGN) {
        sigaction(number, &mapped.earlier, NULL);
        raise(number);
    } else if (mapped.earlier.sa_flags & SA_SIGINFO) {
        mapped.earlier.sa_sigaction(number, info, context);
    } else {
        mapped.earlier.sa_handler(number);
    }
}

// With NULL, finds a free record. The caller holds the lock.
static struct mapped_file *find_mapped(const char *start) {
    struct mapped_file *file = mapped.first;
    while (file && file->start != start) {
        file = file->next;
    }
    return file;
}

static bool watch_mapping(struct str contents, const char *path, const struct stat *status) {
    pthread_mutex_lock(&mapped.lock);
    struct mapped_file *file = find_mapped(NULL);
    if (!file && (file = calloc(1, sizeof *file))) {
        file->next = mapped.first;
        mapped.first = file;
    }
    if (file) {
        snprintf(file->path, sizeof file->path, "%s", path);
        file->status = *status;
        file->has_faulted = false;
        file->size = contents.size;
        file->start = contents.data;
        mapped.count++;
        const struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK};
        mapped.has_handler = mapped.has_handler || sigaction(SIGBUS, &action, &mapped.earlier) == 0;
    }
    pthread_mutex_unlock(&mapped.lock);
    return file != NULL;
}

// A handler that the program has set on top of ours stays, and so does ours, since the program's may call it.
static void forget_mapping(const char *start) {
    pthread_mutex_lock(&mapped.lock);
    struct mapped_file *file = find_mapped(start);
    struct sigaction current;
    if (file) {
        file->start = NULL;
        if (--mapped.count == 0 && sigaction(SIGBUS, NULL, &current) == 0 && current.sa_sigaction == on_bus_error) {
            mapped.has_handler = sigaction(SIGBUS, &mapped.earlier, NULL) != 0;
        }
    }
    pthread_mutex_unlock(&mapped.lock);
}

bool file_map(struct str *contents, const char *path, struct error *error) {
    int descriptor;
    struct stat status;
    if (!open_regular(&descriptor, &status, path, error)) {
        return false;
    }
    const size_t size = (size_t)status.st_size;
    const void *data = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : "";
    const int cause = errno;
    close(descriptor);
    if (data == MAP_FAILED) {
        return FAIL(error, ERROR_FILE, "%s: cannot map it: %s", path, strerror(cause));
    }
    if (size && !watch_mapping((struct str){data, size}, path, &status)) {
        munmap((void *)data, size);
        return FAIL_MEMORY(error);
    }
    *contents = (struct str){data, size};
    return true;
}

// A file that was removed or replaced under its name keeps its bytes.
static bool was_written(const struct mapped_file *file) {
    const struct stat *before = &file->status;
    struct stat now;
    return stat(file->path, &now) == 0 && now.st_dev == before->st_dev && now.st_ino == before->st_ino &&
           (now.st_size != before->st_size || now.st_mtim.tv_sec != before->st_mtim.tv_sec ||
            now.st_mtim.tv_nsec != before->st_mtim.tv_nsec);
}

bool file_check_unchanged(struct str contents, struct error *error) {
    pthread_mutex_lock(&mapped.lock);
    const struct mapped_file *file = contents.size ? find_mapped(contents.data) : NULL;
    pthread_mutex_unlock(&mapped.lock);
    return !file || !(file->has_faulted || was_written(file)) ||
           FAIL(error, ERROR_FILE, "%s was cut, rewritten or lost while it was being read; try again once it is whole",
                file->path);
}

void file_unmap(struct str contents) {
    if (contents.size) {
        forget_mapping(contents.data);
        munmap((void *)contents.data, contents.size);
    }
}

#include "checkpoint/hub/partial.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/os.h"

#define SUFFIX ".incomplete"

enum { HOST_TAG_SIZE = sizeof ".01234567-", OWN_SUFFIX_SIZE = sizeof ".01234567-01234567" SUFFIX };

static void write_host_tag(char tag[HOST_TAG_SIZE]) {
    char name[256] = "";
    gethostname(name, sizeof name - 1);
    snprintf(tag, HOST_TAG_SIZE, ".%08" PRIx32 "-", (uint32_t)hash_text(str_of(name)));
}

// Returns what follows the ETag in the name of the blob's next partial file, or NULL after the last. The files that
// huggingface_hub names in its own way are skipped, since it may fill them out of order.
static const char *next_suffix(DIR *folder, const char *etag) {
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        const struct str name = str_of(entry->d_name);
        if (str_starts_with(name, etag) && str_ends_with(name, SUFFIX)) {
            const char *suffix = name.data + strlen(etag);
            if (strcmp(suffix, SUFFIX) == 0 || strlen(suffix) + 1 == OWN_SUFFIX_SIZE) {
                return suffix;
            }
        }
    }
    return NULL;
}

// Leaves `longest` empty if there is none.
static void find_longest(char longest[OWN_SUFFIX_SIZE], const struct cache *cache, const char *etag) {
    const struct cache_path blobs = cache_blob_path(cache, "", "");
    DIR *folder = opendir(blobs.text);
    off_t size = 0;
    longest[0] = '\0';
    for (const char *suffix; (suffix = next_suffix(folder, etag));) {
        const struct cache_path path = cache_blob_path(cache, etag, suffix);
        struct stat status;
        if (lstat(path.text, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > size) {
            size = status.st_size;
            snprintf(longest, OWN_SUFFIX_SIZE, "%s", suffix);
        }
    }
    if (folder) {
        closedir(folder);
    }
}

// Returns whether a second descriptor is refused the lock that the partial file's own holds.
static bool locks_work(const struct partial *partial) {
    const int second = open(partial->path.text, O_RDWR | O_CLOEXEC);
    const bool is_refused = second >= 0 && flock(second, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (second >= 0) {
        close(second);
    }
    return is_refused;
}

// Takes over an earlier file if nobody can be writing it. A download locks its file, but on some file systems only the
// processes of its own host see that.
static bool adopt(struct partial *partial, const char *earlier, const char *suffix, const char *host_tag) {
    const int descriptor = open(earlier, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor < 0) {
        return false;
    }
    const bool is_unlocked = flock(descriptor, LOCK_EX | LOCK_NB) == 0;
    const bool is_abandoned = strcmp(suffix, SUFFIX) == 0 ||
                              (is_unlocked && str_starts_with(str_of(suffix), host_tag) && locks_work(partial));
    const bool is_adopted = is_abandoned && rename(earlier, partial->path.text) == 0;
    close(descriptor);
    if (is_adopted) { // opened by its new name, since the old one may have changed hands before the rename
        close(partial->descriptor);
        partial->descriptor = open(partial->path.text, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    }
    if (is_adopted && partial->descriptor >= 0) {
        flock(partial->descriptor, LOCK_EX | LOCK_NB);
    }
    return is_adopted;
}

// Copies as much as it can. The download goes on from there.
static void copy_from(const struct partial *partial, const char *earlier) {
    const int source = open(earlier, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (source < 0) {
        return;
    }
    char block[1 << 16];
    for (ssize_t size;
         (size = read(source, block, sizeof block)) > 0 && write(partial->descriptor, block, (size_t)size) == size;) {
    }
    close(source);
}

bool partial_open(struct partial *partial, const struct cache *cache, const char *etag, struct error *error) {
    char host_tag[HOST_TAG_SIZE];
    write_host_tag(host_tag);
    uint64_t number = (uint64_t)os_thread_id();
    os_random(&number);
    char suffix[OWN_SUFFIX_SIZE];
    snprintf(suffix, sizeof suffix, "%s%08" PRIx32 SUFFIX, host_tag, (uint32_t)number);
    partial->path = cache_blob_path(cache, etag, suffix);
    partial->descriptor = open(partial->path.text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (partial->descriptor < 0) {
        return cache_write_failed(partial->path.text, error);
    }
    flock(partial->descriptor, LOCK_EX | LOCK_NB);
    find_longest(suffix, cache, etag);
    const struct cache_path earlier = cache_blob_path(cache, etag, suffix);
    if (*suffix && !adopt(partial, earlier.text, suffix, host_tag)) {
        copy_from(partial, earlier.text);
    }
    return partial->descriptor >= 0 || cache_write_failed(partial->path.text, error);
}

bool partial_publish(const struct partial *partial, const struct cache *cache, const char *etag, struct error *error) {
    const struct cache_path blob = cache_blob_path(cache, etag, "");
    // A blob is never checked again, so its bytes must reach the disk before its name does.
    if ((fsync(partial->descriptor) != 0 && errno != EINVAL) || rename(partial->path.text, blob.text) != 0) {
        return cache_write_failed(partial->path.text, error);
    }
    const struct cache_path blobs = cache_blob_path(cache, "", "");
    DIR *folder = opendir(blobs.text);
    for (const char *suffix; (suffix = next_suffix(folder, etag));) {
        const struct cache_path other = cache_blob_path(cache, etag, suffix);
        unlink(other.text); // a download that still writes it will find the blob instead
    }
    if (folder) {
        closedir(folder);
    }
    return true;
}

void partial_close(const struct partial *partial, const struct cache *cache, const char *etag) {
    const struct cache_path kept = cache_blob_path(cache, etag, SUFFIX);
    struct stat status;
    if (fstat(partial->descriptor, &status) != 0 || status.st_size == 0 || rename(partial->path.text, kept.text) != 0) {
        unlink(partial->path.text);
    }
    close(partial->descriptor);
}

#include "checkpoint/hub/download.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "checkpoint/hub/digest.h"
#include "checkpoint/hub/partial.h"

enum {
    MAX_ATTEMPTS = 6, // in a row that get no further
    MAX_UNANNOUNCED_SIZE = 1 << 30,
};

static const double PROGRESS_INTERVAL = 0.1;

struct download {
    struct client *client;
    struct hub_address address;
    const struct remote_file *file;
    const struct reporter *reporter;
    struct partial partial;
    uint64_t size;     // of the partial file
    bool body_started; // in this attempt
    double next_report;
};

static bool is_complete(const struct download *download) {
    return download->file->size >= 0 && download->size == (uint64_t)download->file->size;
}

static bool start_over(struct download *download, struct error *error) {
    download->size = 0;
    return ftruncate(download->partial.descriptor, 0) == 0 || cache_write_failed(download->partial.path.text, error);
}

// A server that ignores Range sends the whole file, with status 200.
static bool start_body(struct download *download, const struct reply *reply, struct error *error) {
    download->body_started = true;
    if (reply->status == 206 && reply->range_start == (int64_t)download->size) {
        return true;
    }
    return start_over(download, error) &&
           (reply->status == 200 || reply->range_start == 0 ||
            FAIL(error, ERROR_NETWORK, "the server sent another part of the file than was asked for; try again"));
}

static bool write_piece(void *context, const struct reply *reply, struct str piece, struct error *error) {
    struct download *download = context;
    if (!download->body_started && !start_body(download, reply, error)) {
        return false;
    }
    const bool is_announced = download->file->size >= 0;
    const uint64_t limit = is_announced ? (uint64_t)download->file->size : MAX_UNANNOUNCED_SIZE;
    if (piece.size > limit - download->size) {
        return start_over(download, error) &&
               FAIL(error, ERROR_NETWORK,
                    "the server sent more than the %" PRIu64 " bytes expected; check HF_ENDPOINT and any proxy", limit);
    }
    for (size_t done = 0; done < piece.size;) {
        const ssize_t count =
            pwrite(download->partial.descriptor, piece.data + done, piece.size - done, (off_t)download->size);
        if (count > 0) {
            done += (size_t)count;
            download->size += (uint64_t)count;
        } else if (count == 0 || errno != EINTR) {
            return cache_write_failed(download->partial.path.text, error);
        }
    }
    if (is_announced && !is_complete(download) && clock_now() >= download->next_report) {
        report_progress(download->reporter, download->address.name, download->size, limit);
        download->next_report = clock_now() + PROGRESS_INTERVAL;
    }
    return true;
}

static enum attempt attempt_transfer(struct reply *reply, struct download *download, struct error *error) {
    download->body_started = false;
    const struct sink sink = {write_piece, download};
    const enum attempt attempt = client_get(reply, download->client, download->address, download->size, sink, error);
    if (is_complete(download)) {
        return ATTEMPT_SUCCEEDED; // however the connection ended: the hash decides
    }
    if (reply->status == 416 && download->size) {
        return start_over(download, error) ? ATTEMPT_MAY_REPEAT : ATTEMPT_FAILED;
    }
    if (attempt == ATTEMPT_SUCCEEDED && download->file->size >= 0) {
        error_set(error, ERROR_NETWORK, "the server stopped after %" PRIu64 " of %" PRId64 " bytes; try again later",
                  download->size, download->file->size);
        return ATTEMPT_MAY_REPEAT;
    }
    return attempt;
}

static bool check_space(const struct download *download, struct error *error) {
    struct statvfs disk;
    if (download->file->size < 0 || fstatvfs(download->partial.descriptor, &disk) != 0 || disk.f_blocks == 0) {
        return true; // some network file systems report no size
    }
    const double needed = (double)((uint64_t)download->file->size - download->size);
    const double available = (double)(geteuid() == 0 ? disk.f_bfree : disk.f_bavail) * (double)disk.f_frsize;
    return needed <= available ||
           FAIL(error, ERROR_FILE,
                "it needs %.1f MB more, and the disk of %s has %.1f MB free; free some space, or "
                "set HF_HOME to a folder on a larger disk",
                needed / 1e6, download->partial.path.text, available / 1e6);
}

static bool transfer(struct download *download, struct error *error) {
    if (!check_space(download, error)) {
        return false;
    }
    uint64_t furthest = download->size;
    const struct backoff fresh = {.max_attempts = MAX_ATTEMPTS};
    for (struct backoff backoff = fresh; !is_complete(download);) {
        struct reply reply;
        struct error fault;
        const enum attempt attempt = attempt_transfer(&reply, download, &fault);
        if (attempt == ATTEMPT_SUCCEEDED) {
            break;
        }
        backoff = download->size > furthest ? fresh : backoff;
        furthest = download->size > furthest ? download->size : furthest;
        if (attempt == ATTEMPT_FAILED || !client_back_off(&backoff, download->client, &reply, &fault)) {
            return FAIL(error, fault.kind, "%s", fault.message);
        }
    }
    report_progress(download->reporter, download->address.name, download->size, download->size);
    return true;
}

// Hashes the file on disk, so that bytes from an earlier run are checked too. A mismatch empties the file.
static bool verify(bool *is_damaged, struct download *download, struct error *error) {
    const char *expected = download->file->etag;
    const enum digest_kind kind = strlen(expected) == SHA256_HEX_LENGTH ? DIGEST_SHA256 : DIGEST_GIT_BLOB;
    char actual[SHA256_HEX_LENGTH + 1];
    if (!digest_file(actual, kind, download->partial.descriptor, download->size, error)) {
        return false;
    }
    *is_damaged = strcmp(actual, expected) != 0;
    return !*is_damaged || (start_over(download, error) &&
                            FAIL(error, ERROR_NETWORK,
                                 "its %s is %s, but the hub lists %s, so it was deleted; try again, and if this "
                                 "repeats, check HF_ENDPOINT and any proxy",
                                 digest_name(kind), actual, expected));
}

static bool complete_partial(struct download *download, struct error *error) {
    struct stat status;
    if (fstat(download->partial.descriptor, &status) != 0) {
        return cache_write_failed(download->partial.path.text, error);
    }
    download->size = (uint64_t)status.st_size;
    if (status.st_size > download->file->size && !start_over(download, error)) {
        return false;
    }
    bool is_damaged = false;
    if (download->size) {
        report_note(download->reporter, "resuming %s at byte %" PRIu64, download->address.name, download->size);
        struct error fault;
        if (transfer(download, &fault) && verify(&is_damaged, download, &fault)) {
            return true;
        }
        if (!is_damaged) {
            return FAIL(error, fault.kind, "%s", fault.message);
        }
        report_note(download->reporter, "the resumed %s failed its hash check; starting over", download->address.name);
    }
    return transfer(download, error) && verify(&is_damaged, download, error);
}

// Another process may have done the work: before we got the lock, or at any time where locks do not work.
static bool is_fetched(const struct cache *cache, const struct download *download) {
    const struct cache_path blob = cache_blob_path(cache, download->file->etag, "");
    return access(blob.text, F_OK) == 0 || cache_has_file(cache, download->address.revision, download->address.name);
}

static bool fetch_blob(const struct cache *cache, struct download *download, struct error *error) {
    const char *etag = download->file->etag;
    if (!partial_open(&download->partial, cache, etag, error)) {
        return false;
    }
    const bool ok = complete_partial(download, error) && partial_publish(&download->partial, cache, etag, error);
    partial_close(&download->partial, cache, etag);
    return ok || is_fetched(cache, download);
}

bool download_file(const struct cache *cache, struct client *client, struct hub_address address,
                   const struct remote_file *file, const struct reporter *reporter, struct error *error) {
    int lock;
    if (!cache_lock_blob(&lock, cache, file->etag, address.name, reporter, error)) {
        return false;
    }
    struct download download = {.client = client, .address = address, .file = file, .reporter = reporter};
    const bool ok = (is_fetched(cache, &download) || fetch_blob(cache, &download, error)) &&
                    cache_link(cache, address.revision, address.name, file->etag, error);
    close(lock);
    return ok;
}

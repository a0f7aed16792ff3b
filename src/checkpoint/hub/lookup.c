#include "checkpoint/hub/lookup.h"

static bool read_commit(struct remote_file *file, const struct reply *reply, const char *origin,
                        struct hub_address address, struct error *error) {
    if (!is_hex(str_of(reply->commit), COMMIT_LENGTH)) {
        return FAIL(error, ERROR_NETWORK, "%s gave no valid commit (X-Repo-Commit) for %s; " NOT_A_HUB, origin,
                    address.name);
    }
    if (is_hex(str_of(address.revision), COMMIT_LENGTH) && strcmp(address.revision, reply->commit) != 0) {
        return FAIL(error, ERROR_NETWORK, "%s offered %s from commit %s, not from %s; " NOT_A_HUB, origin, address.name,
                    reply->commit, address.revision);
    }
    memcpy(file->commit, reply->commit, COMMIT_LENGTH);
    return true;
}

static bool read_identity(struct remote_file *file, const struct reply *reply, const char *origin,
                          struct hub_address address, struct error *error) {
    const struct str etag = str_of(reply->linked_etag[0] ? reply->linked_etag : reply->etag);
    if (!is_hex(etag, SHA256_HEX_LENGTH) && !is_hex(etag, SHA1_HEX_LENGTH)) {
        return FAIL(error, ERROR_NETWORK, "%s gave no SHA-256 or SHA-1 as the ETag of %s; " NOT_A_HUB, origin,
                    address.name);
    }
    memcpy(file->etag, etag.data, etag.size);
    file->size = reply->linked_size >= 0 ? reply->linked_size : reply->content_length;
    return true;
}

bool lookup_file(struct remote_file *file, struct client *client, struct hub_address address, struct backoff backoff,
                 struct error *error) {
    struct reply reply;
    enum attempt attempt;
    struct error fault; // an absent file is no error, and must leave the caller's untouched
    do {
        attempt = client_head(&reply, client, address, &fault);
    } while (attempt == ATTEMPT_MAY_REPEAT && client_back_off(&backoff, client, &reply, &fault));

    const char *origin = client_origin(client);
    *file = (struct remote_file){.presence = FILE_PRESENT};
    if (attempt == ATTEMPT_SUCCEEDED) {
        return read_commit(file, &reply, origin, address, error) && read_identity(file, &reply, origin, address, error);
    }
    const bool is_entry = strcmp(reply.error_code, "EntryNotFound") == 0;
    if (reply.status != 404 || (reply.error_code[0] && !is_entry)) {
        return FAIL(error, fault.kind, "%s", fault.message);
    }
    file->presence = is_entry && reply.commit[0] ? FILE_ABSENT : FILE_NOT_SERVED;
    return file->presence == FILE_NOT_SERVED || read_commit(file, &reply, origin, address, error);
}

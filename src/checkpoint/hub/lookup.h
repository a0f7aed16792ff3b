// Asks the hub about one file, and checks the answer before any of it becomes a path.
#pragma once

#include "checkpoint/hub/client.h"
#include "checkpoint/names.h"

enum presence {
    FILE_PRESENT,
    FILE_ABSENT,
    FILE_NOT_SERVED, // a bare 404, as mirrors give: the file, the revision or the repository may be what is missing
};

struct remote_file {
    enum presence presence;
    char commit[COMMIT_LENGTH + 1];   // empty for FILE_NOT_SERVED
    char etag[SHA256_HEX_LENGTH + 1]; // the SHA-256 of an LFS file, or the Git blob SHA-1 of any other
    int64_t size;                     // negative if the hub did not say
};

bool lookup_file(struct remote_file *file, struct client *client, struct hub_address address, struct backoff backoff,
                 struct error *error);

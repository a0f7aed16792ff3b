// The limits on request bodies, and their decompression (Content-Encoding: gzip or zstd). One body may have max_body
// bytes, checked again as it expands, and all large bodies together may hold 16 times that. A function here that
// returns false has put the refusal in `reply`.
#pragma once

#include "base/bytes.h"
#include "server/http/reply.h"
#include "server/http/service.h"

// A request's share of the memory for large bodies. Without this limit, a few kilobytes of compressed zeros on each
// connection would fill the machine.
struct body_budget {
    struct service *service;
    size_t taken;
};

bool body_check_size(const struct body_budget *budget, uint64_t body_size, struct reply *reply);

// Grows the share to `held_bytes`, which is all that the request holds by now.
bool body_reserve(struct body_budget *budget, size_t held_bytes, struct reply *reply);
void body_release(struct body_budget *budget);

enum encoding { ENCODING_IDENTITY, ENCODING_GZIP, ENCODING_ZSTD };

// Each connection has a decompressor. A zeroed one is ready; the libraries' states are made on first use and kept.
struct decompressor {
    struct bytes output;
    struct libdeflate_decompressor *gzip;
    struct ZSTD_DCtx_s *zstd;
};

bool encoding_named(enum encoding *encoding, struct str header, struct reply *reply);

// Replaces `body` by its expanded form, which lasts until decompressor_reset.
bool body_decompress(struct decompressor *decompressor, struct str *body, enum encoding encoding,
                     struct body_budget *budget, struct reply *reply);

// Frees the memory that a large body took.
void decompressor_reset(struct decompressor *decompressor);
void decompressor_free(struct decompressor *decompressor);

// Content-Encoding: gzip and zstd bodies, with the size limit applied as they expand.
#pragma once

#include "server/http/buffers.h"

enum encoding { ENCODING_IDENTITY, ENCODING_GZIP, ENCODING_ZSTD };

// A connection's. A zeroed one is ready; the libraries' states are made on first use and kept.
struct decompressor {
    struct bytes output;
    struct libdeflate_decompressor *gzip;
    struct ZSTD_DCtx_s *zstd;
};

// These two put the refusal in `reply` and return false.
bool encoding_named(enum encoding *encoding, struct str header, struct reply *reply);

// Replaces `body` by its expanded form, which lasts until decompressor_reset.
bool decompress(struct decompressor *decompressor, struct str *body, enum encoding encoding,
                struct allowance *allowance, struct reply *reply);

// Frees what a large body made it take.
void decompressor_reset(struct decompressor *decompressor);
void decompressor_free(struct decompressor *decompressor);

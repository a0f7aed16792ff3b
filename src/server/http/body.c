#include "server/http/body.h"

#include <libdeflate.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "base/numbers.h"
#include "base/option_names.h"

enum {
    LARGEST_BODIES_AT_ONCE = 16,
    STEP_SIZE = 64 << 10, // bytes of output between two checks of the limits
    ZSTD_WINDOW_LOG = 25, // 32 MiB; HTTP clients stay within 8 MiB (RFC 9659)
    KEPT_ZSTD_SIZE = 1 << 20,
    GZIP_GROWTH = 8,
};

bool body_check_size(const struct body_budget *budget, uint64_t body_size, struct reply *reply) {
    const size_t max_body = budget->service->options.max_body;
    return body_size <= max_body ||
           reply_refuse(reply, 413, "The body is over %zu bytes: send less, or raise the server's %s", max_body,
                        option_name("max_body"));
}

bool body_reserve(struct body_budget *budget, size_t held_bytes, struct reply *reply) {
    if (held_bytes <= SMALL_BUFFER_SIZE + budget->taken) {
        return true;
    }
    struct service *service = budget->service;
    const size_t more = held_bytes - SMALL_BUFFER_SIZE - budget->taken;
    budget->taken += more;
    if (atomic_fetch_add(&service->body_bytes, more) + more > LARGEST_BODIES_AT_ONCE * service->options.max_body) {
        body_release(budget); // at once, so that one refusal does not bring on the others'
        return reply_refuse(reply, 529, "Too many large requests are in progress: try again shortly");
    }
    return true;
}

void body_release(struct body_budget *budget) {
    if (budget->taken) {
        budget->service->body_bytes -= budget->taken;
        budget->taken = 0;
    }
}

bool encoding_named(enum encoding *encoding, struct str header, struct reply *reply) {
    if (header.size == 0 || str_is_any_case(header, "identity")) {
        *encoding = ENCODING_IDENTITY;
    } else if (str_is_any_case(header, "gzip") || str_is_any_case(header, "x-gzip")) {
        *encoding = ENCODING_GZIP;
    } else if (str_is_any_case(header, "zstd")) {
        *encoding = ENCODING_ZSTD;
    } else {
        return reply_refuse(reply, 415, "Unknown Content-Encoding \"%.*s\": use gzip, zstd or none", STR_SHOWN(header));
    }
    return true;
}

// Reads the size of the last gzip member, which is the body's size unless it has several members or lies.
static size_t announced_gzip_size(struct str input) {
    uint32_t size = 0;
    if (input.size >= sizeof size) {
        memcpy(&size, input.data + input.size - sizeof size, sizeof size);
    }
    return size;
}

// libdeflate takes a member at once, so one that does not fit is tried again with more room.
static bool expand_gzip(struct decompressor *decompressor, struct str input, struct body_budget *budget,
                        struct reply *reply) {
    enum { MOST_EXPANSION = 1032 };
    decompressor->gzip = decompressor->gzip ? decompressor->gzip : libdeflate_alloc_decompressor();
    struct bytes *output = &decompressor->output;
    const size_t sent = input.size;
    const size_t max_body = budget->service->options.max_body;
    size_t room = min_size(max_size(min_size(announced_gzip_size(input), MOST_EXPANSION * sent), STEP_SIZE), max_body);
    do {
        if (!body_reserve(budget, sent + room, reply)) {
            return false;
        }
        if (!decompressor->gzip || !bytes_reserve(output, room - output->size)) {
            return reply_out_of_memory(reply);
        }
        size_t taken;
        size_t made;
        const enum libdeflate_result result =
            libdeflate_gzip_decompress_ex(decompressor->gzip, input.data, input.size, output->data + output->size,
                                          room - output->size, &taken, &made);
        if (result == LIBDEFLATE_SUCCESS) {
            input = (struct str){input.data + taken, input.size - taken};
            output->size += made;
        } else if (result != LIBDEFLATE_INSUFFICIENT_SPACE) {
            return reply_refuse(reply, 400, "The body is not valid gzip, or is cut short");
        } else if (!body_check_size(budget, room + 1, reply)) {
            return false;
        } else {
            room = min_size(GZIP_GROWTH * room, max_body);
        }
    } while (input.size > 0);
    return true;
}

static bool begin_zstd(struct decompressor *decompressor) {
    if (!decompressor->zstd) {
        decompressor->zstd = ZSTD_createDCtx();
    }
    return decompressor->zstd && !ZSTD_isError(ZSTD_DCtx_reset(decompressor->zstd, ZSTD_reset_session_only)) &&
           !ZSTD_isError(ZSTD_DCtx_setParameter(decompressor->zstd, ZSTD_d_windowLogMax, ZSTD_WINDOW_LOG));
}

// Consumes input, appends at most STEP_SIZE bytes of output, and sets `ended` if that completed a frame.
static bool step_zstd(struct decompressor *decompressor, bool *ended, struct str *input, struct reply *reply) {
    ZSTD_inBuffer from = {input->data, input->size, 0};
    ZSTD_outBuffer to = {decompressor->output.data + decompressor->output.size, STEP_SIZE, 0};
    const size_t status = ZSTD_decompressStream(decompressor->zstd, &to, &from);
    if (ZSTD_getErrorCode(status) == ZSTD_error_memory_allocation) {
        return reply_out_of_memory(reply);
    }
    if (ZSTD_getErrorCode(status) == ZSTD_error_frameParameter_windowTooLarge) {
        return reply_refuse(reply, 413, "The body's zstd window is over %d bytes: compress it at a lower level",
                            1 << ZSTD_WINDOW_LOG);
    }
    if (ZSTD_isError(status)) {
        return reply_refuse(reply, 400, "The body is not valid zstd: %s", ZSTD_getErrorName(status));
    }
    *input = (struct str){input->data + from.pos, input->size - from.pos};
    decompressor->output.size += to.pos;
    *ended = status == 0;
    return true;
}

static bool expand_zstd(struct decompressor *decompressor, struct str input, struct body_budget *budget,
                        struct reply *reply) {
    if (!begin_zstd(decompressor)) {
        return reply_out_of_memory(reply);
    }
    struct bytes *output = &decompressor->output;
    const size_t sent = input.size;
    for (bool ended = false; !ended || input.size;) {
        const size_t size_before = output->size;
        if (!bytes_reserve(output, STEP_SIZE)) {
            return reply_out_of_memory(reply);
        }
        if (!step_zstd(decompressor, &ended, &input, reply) || !body_check_size(budget, output->size, reply) ||
            !body_reserve(budget, sent + output->size, reply)) {
            return false;
        }
        if (!ended && input.size == 0 && output->size == size_before) {
            return reply_refuse(reply, 400, "The compressed body is cut short");
        }
    }
    return true;
}

bool body_decompress(struct decompressor *decompressor, struct str *body, enum encoding encoding,
                     struct body_budget *budget, struct reply *reply) {
    if (encoding == ENCODING_IDENTITY) {
        return true;
    }
    const bool ok = (encoding == ENCODING_GZIP ? expand_gzip : expand_zstd)(decompressor, *body, budget, reply);
    *body = bytes_str(&decompressor->output);
    return ok;
}

void decompressor_reset(struct decompressor *decompressor) {
    buffer_recycle(&decompressor->output);
    if (decompressor->zstd && ZSTD_sizeof_DCtx(decompressor->zstd) > KEPT_ZSTD_SIZE) {
        ZSTD_freeDCtx(decompressor->zstd);
        decompressor->zstd = NULL;
    }
}

void decompressor_free(struct decompressor *decompressor) {
    bytes_free(&decompressor->output);
    ZSTD_freeDCtx(decompressor->zstd);
    libdeflate_free_decompressor(decompressor->gzip);
}

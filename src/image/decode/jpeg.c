// JPEG through libjpeg-turbo, with the settings that Pillow leaves it at. Of a file with several pictures, such as a
// phone's photo with its gain map, the first is read.
#include "image/decode/formats.h"

#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>
// This header must follow jpeglib.h, whose settings decide which messages exist.
#include <jerror.h>

// Encoders write about ten scans. Each costs a sweep over the whole image, however few bytes it has.
enum { MAX_SCANS = 100, INK_CHANNELS = 4 };

struct jpeg {
    struct jpeg_decompress_struct state; // first, since the callbacks are given this
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    struct error *error;
};

static void leave_on_error(j_common_ptr state) {
    struct jpeg *jpeg = (struct jpeg *)state;
    char message[JMSG_LENGTH_MAX];
    state->err->format_message(state, message);
    if (state->err->msg_code == JWRN_JPEG_EOF || state->err->msg_code == JERR_INPUT_EOF) {
        (void)FAIL_CUT(jpeg->error, "JPEG");
    } else if (state->err->msg_code == JERR_OUT_OF_MEMORY) {
        (void)FAIL_MEMORY(jpeg->error);
    } else {
        error_set(jpeg->error, ERROR_INVALID, "The JPEG file cannot be decoded: %s", message);
    }
    longjmp(jpeg->escape, 1);
}

// After these warnings the library would make up the missing pixels.
static void leave_on_damage(j_common_ptr state, int level) {
    const int code = state->err->msg_code;
    if (level < 0 &&
        (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC)) {
        leave_on_error(state);
    }
}

static void count_scans(j_common_ptr state) {
    struct jpeg *jpeg = (struct jpeg *)state;
    if (jpeg->state.input_scan_number > MAX_SCANS) {
        error_set(jpeg->error, ERROR_INVALID, "The JPEG file has more than %d scans", MAX_SCANS);
        longjmp(jpeg->escape, 1);
    }
}

static void describe(struct stored_image *stored, struct jpeg_decompress_struct *state) {
    stored->width = state->image_width;
    stored->height = state->image_height;
    for (jpeg_saved_marker_ptr marker = state->marker_list; marker; marker = marker->next) {
        const struct str data = {(const char *)marker->data, marker->data_length};
        if (str_starts_with(data, "Exif")) {
            stored->orientation = exif_orientation(data);
            break;
        }
    }
    for (int i = 0; jpeg_has_multiple_scans(state) && i < state->num_components; i++) {
        const jpeg_component_info *component = &state->comp_info[i];
        stored->working_bytes += sizeof(JBLOCK) * component->width_in_blocks * component->height_in_blocks;
    }
}

// Pillow takes the inks to be inverted, as Adobe writes them, and rounds this way.
static void print_inks(uint8_t *out, const uint8_t *inks, size_t width) {
    for (size_t x = 0; x < width; x++) {
        const unsigned white = inks[x * INK_CHANNELS + 3];
        for (size_t channel = 0; channel < IMAGE_CHANNELS; channel++) {
            const unsigned product = (UINT8_MAX - inks[x * INK_CHANNELS + channel]) * white + 128;
            out[x * IMAGE_CHANNELS + channel] = (uint8_t)(white - ((product + (product >> 8)) >> 8));
        }
    }
}

static void read_rows(uint8_t *pixels, struct jpeg_decompress_struct *state) {
    const bool has_inks = state->num_components == INK_CHANNELS;
    state->out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(state);
    JSAMPARRAY inks = state->mem->alloc_sarray((j_common_ptr)state, JPOOL_IMAGE, state->output_width * INK_CHANNELS, 1);
    while (state->output_scanline < state->output_height) {
        JSAMPROW row = pixels + image_pixel_bytes(state->output_width, state->output_scanline);
        jpeg_read_scanlines(state, has_inks ? inks : &row, 1);
        if (has_inks) {
            print_inks(row, inks[0], state->output_width);
        }
    }
}

// Fills whichever of the two outputs is given. `jpeg` is the caller's, so that it keeps its value across the jump.
static bool run(struct stored_image *stored, uint8_t *pixels, struct jpeg *jpeg, struct str file) {
    if (setjmp(jpeg->escape)) {
        return false;
    }
    struct jpeg_decompress_struct *state = &jpeg->state;
    jpeg_create_decompress(state);
    state->progress = &jpeg->progress;
    jpeg_mem_src(state, (const unsigned char *)file.data, file.size);
    if (stored) {
        jpeg_save_markers(state, JPEG_APP0 + 1, UINT16_MAX);
    }
    jpeg_read_header(state, TRUE);
    if (stored) {
        describe(stored, state);
    } else {
        read_rows(pixels, state);
    }
    return true;
}

static bool read_file(struct stored_image *stored, uint8_t *pixels, struct str file, struct error *error) {
    struct jpeg jpeg = {.progress.progress_monitor = count_scans, .error = error};
    jpeg.state.err = jpeg_std_error(&jpeg.errors);
    jpeg.errors.error_exit = leave_on_error;
    jpeg.errors.emit_message = leave_on_damage;
    const bool ok = run(stored, pixels, &jpeg, file);
    jpeg_destroy_decompress(&jpeg.state);
    return ok;
}

static bool read_header(struct stored_image *stored, struct str file, struct error *error) {
    return read_file(stored, NULL, file, error);
}

static bool decode(uint8_t *pixels, const struct stored_image *stored, struct str file, struct error *error) {
    (void)stored;
    return read_file(NULL, pixels, file, error);
}

const struct image_reader jpeg_reader = {read_header, decode};

// Shows the tests what onepass makes of image files. For each path on standard input it writes a line, "WIDTH HEIGHT
// SIZE" or "error MESSAGE", and then SIZE bytes: the upright RGB pixels, or with "patches" the rows that Transformers'
// processor would give a tower.
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "image/decode.h"
#include "image/resize.h"
#include "image/sizing.h"

enum { FRAMES = 2, PLANE_VALUES = PATCH_SIDE * PATCH_SIDE };

// out: [patches, channels, frames, y, x]
static void cut_patches(float *out, const uint8_t *resized, const struct image *image) {
    for (uint32_t patch = 0; patch < image_tokens(image) * TOKEN_PATCHES; patch++) {
        const struct grid_place place = image_patch_place(image, patch);
        for (size_t i = 0; i < (size_t)FRAMES * PATCH_VALUES; i++) {
            const size_t y = (size_t)place.row * PATCH_SIDE + i % PLANE_VALUES / PATCH_SIDE;
            const size_t x = (size_t)place.column * PATCH_SIDE + i % PATCH_SIDE;
            const uint8_t value = resized[(y * image->target_width + x) * IMAGE_CHANNELS + i / PLANE_VALUES / FRAMES];
            *out++ = ((float)value - 127.5F) / 127.5F;
        }
    }
}

static bool make_patches(struct str *out, struct image *image, struct arena *arena, struct error *error) {
    struct image_target target;
    if (!image_choose_target(&target, image->width, image->height, (struct image_rule){65536, 16777216},
                             IMAGE_MAX_TOKENS, error)) {
        return false;
    }
    image->target_width = target.width;
    image->target_height = target.height;
    const size_t size = image_pixel_bytes(target.width, target.height);
    uint8_t *resized = ARENA_NEW(arena, uint8_t, size);
    float *patches = ARENA_NEW(arena, float, size *FRAMES);
    if (!resized || !patches || !image_plan_resize(image, arena)) {
        return FAIL_MEMORY(error);
    }
    image_resize_rows(resized, image, 0, target.height);
    cut_patches(patches, resized, image);
    *out = (struct str){(const char *)patches, size * FRAMES * sizeof *patches};
    return true;
}

static bool dump(const char *path, bool wants_patches, struct arena *arena, struct error *error) {
    struct str file;
    struct image_header header;
    if (!file_read(&file, path, SIZE_MAX / 2, arena, error) || !image_read_header(&header, file, error)) {
        return false;
    }
    const size_t size = image_pixel_bytes(header.width, header.height);
    uint8_t *pixels = ARENA_NEW(arena, uint8_t, image_decoding_room(header.width, header.height));
    struct image image = {.target_width = header.width,
                          .target_height = header.height,
                          .pixels = pixels,
                          .width = header.width,
                          .height = header.height};
    struct str out = {(const char *)pixels, size};
    if (!(pixels || FAIL_MEMORY(error)) || !image_decode(pixels, &header, file, error) ||
        (wants_patches && !make_patches(&out, &image, arena, error))) {
        return false;
    }
    printf("%u %u %zu\n", image.target_width, image.target_height, out.size);
    fwrite(out.data, 1, out.size, stdout);
    return true;
}

int main(int argc, char **argv) {
    char path[4096];
    while (fgets(path, sizeof path, stdin)) {
        struct arena arena = {0};
        struct error error;
        path[strcspn(path, "\n")] = '\0';
        if (!dump(path, argc > 1 && strcmp(argv[1], "patches") == 0, &arena, &error)) {
            printf("error %s\n", error.message);
        }
        arena_free(&arena);
    }
    return EXIT_SUCCESS;
}

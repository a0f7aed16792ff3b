#include "unit.h"

#include <stdlib.h>

#include "base/base64.h"
#include "base/numbers.h"
#include "image/decode/unfilter.h"
#include "image/resize.h"
#include "image/sizing.h"
#include "runtime/image_store.h"
#include "server/http/multipart.h"

static uint32_t draw(uint64_t *state, uint32_t limit) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 33) % limit;
}

static void unfiltering_equals_its_twin(void **state) {
    (void)state;
    enum { MOST = 200 };
    uint64_t seed = 1;
    for (int round = 0; round < 20000; round++) {
        uint8_t filtered[MOST + UNFILTER_SLACK];
        uint8_t above[MOST + UNFILTER_SLACK];
        uint8_t out[MOST + UNFILTER_SLACK];
        uint8_t expected[MOST];
        const uint32_t rarity = 1 + draw(&seed, 60);
        const uint32_t levels = draw(&seed, 2) ? 256 : 3; // few levels give Paeth its ties
        for (size_t i = 0; i < sizeof filtered; i++) {
            filtered[i] = draw(&seed, rarity) ? 0 : (uint8_t)draw(&seed, levels);
            above[i] = (uint8_t)draw(&seed, levels);
        }
        const size_t step = 1 + draw(&seed, 8);
        const size_t size = step * (1 + draw(&seed, MOST / (uint32_t)step));
        const enum png_filter filter = round % 2 ? FILTER_PAETH : draw(&seed, FILTER_PAETH);
        png_unfilter(out, filtered, above, filter, size, step);
        png_unfilter_reference(expected, filtered, above, filter, size, step);
        assert_memory_equal(out, expected, size);

        uint8_t shared[UNFILTER_SLACK + sizeof filtered];
        memcpy(shared + UNFILTER_SLACK, filtered, sizeof filtered);
        png_unfilter(shared, shared + UNFILTER_SLACK, above, filter, size, step);
        assert_memory_equal(shared, expected, size);
    }
}

static void resizing_equals_its_twin_however_rows_are_shared_out(void **state) {
    (void)state;
    static const uint32_t sizes[][4] = {{1, 1, 32, 64},   {33, 64, 32, 64},  {64, 47, 64, 32},   {32, 32, 32, 32},
                                        {301, 7, 96, 32}, {5, 4000, 64, 32}, {900, 500, 448, 32}};
    uint64_t seed = 2;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct arena arena = {0};
        struct image image = {
            .width = sizes[i][0], .height = sizes[i][1], .target_width = sizes[i][2], .target_height = sizes[i][3]};
        const size_t size = (size_t)image.width * image.height * IMAGE_CHANNELS;
        const size_t stride = (size_t)image.target_width * IMAGE_CHANNELS;
        uint8_t *pixels = malloc(size);
        uint8_t *fast = malloc(stride * image.target_height);
        uint8_t *portable = malloc(stride * image.target_height);
        for (size_t j = 0; j < size; j++) {
            pixels[j] = (uint8_t)(draw(&seed, 2) ? draw(&seed, 256) : 255 * draw(&seed, 2));
        }
        image.pixels = pixels;
        assert_true(image_plan_resize(&image, &arena));
        image_resize_rows(fast, &image, 0, 5);
        image_resize_rows(fast + 5 * stride, &image, 5, image.target_height - 5);
        image_resize_rows_portably(portable, &image, 0, image.target_height);
        assert_memory_equal(fast, portable, stride * image.target_height);
        for (uint32_t j = 0; j < stride * image.target_height; j++) {
            const uint32_t place = j % (uint32_t)stride;
            assert_int_equal(fast[j], image_resized_value(&image, j / (uint32_t)stride, place / IMAGE_CHANNELS,
                                                          place % IMAGE_CHANNELS));
        }
        free(pixels);
        free(fast);
        free(portable);
        arena_free(&arena);
    }
}

static void a_target_never_passes_the_limit(void **state) {
    (void)state;
    uint64_t seed = 3;
    for (int round = 0; round < 20000; round++) {
        const uint32_t width = 1 + draw(&seed, 1U << draw(&seed, 16));
        const uint32_t height = 1 + draw(&seed, 1U << draw(&seed, 16));
        const uint32_t limit = 1 + draw(&seed, 1U << draw(&seed, 15));
        struct image_target target;
        struct error error;
        const bool ok =
            image_choose_target(&target, width, height, (struct image_rule){65536, 16777216}, limit, &error);
        assert_int_equal(ok, width <= 200 * height && height <= 200 * width);
        if (ok) {
            assert_in_range(target.width / TOKEN_SIDE * (target.height / TOKEN_SIDE), 1, limit);
            assert_true(target.uncapped_tokens == 0 || target.uncapped_tokens > limit);
        }
    }
}

static void base64_goes_both_ways(void **state) {
    (void)state;
    static const char *const cases[][2] = {{"", ""},
                                           {"Zg==", "f"},
                                           {"Zm8=", "fo"},
                                           {"Zm9vYmFy", "foobar"},
                                           {"+/+/", "\xfb\xff\xbf"},
                                           {"-_-_", "\xfb\xff\xbf"},
                                           {"Zm9vYg", "foob"},
                                           {" Zm\r\n9vY mE=\n", "fooba"}};
    char out[16];
    size_t size;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_true(base64_decode(out, &size, str_of(cases[i][0])));
        assert_true(str_is((struct str){out, size}, cases[i][1]) && size <= base64_room(str_of(cases[i][0])));
        struct bytes text = {0};
        base64_append(&text, str_of(cases[i][1]));
        assert_true(i >= 5 || str_is(bytes_str(&text), cases[i][0]));
        bytes_free(&text);
    }
    assert_true(!base64_decode(out, &size, STR("Zm9v.png")) && size == 4);
    assert_true(!base64_decode(out, &size, STR("Zg==Zg==")) && size == 4);
}

#define FORM_TYPE "multipart/form-data; boundary=b"
#define PART(name, data) "--b\r\nContent-Disposition: form-data; name=" name "\r\n\r\n" data "\r\n"

static void a_form_gives_its_parts(void **state) {
    (void)state;
    struct multipart form;
    struct error error;
    const struct str body =
        STR("preamble\r\n" PART("request", "{}") "--b \r\nA: b\r\ncontent-disposition:form-data; "
                                                 "filename=\"x;name=y\"; NAME=\"a b\"\r\n\r\n\0--b\r\n\r\n--b--");
    assert_true(multipart_read(&form, STR("Multipart/Form-Data; charset=x;Boundary=\"b\""), body, &error));
    assert_true(str_is(form.json, "{}") && form.attachment_count == 1 && form.attachments[0].data_size == 6);
    assert_string_equal(form.attachments[0].name, "a b");
    assert_memory_equal(form.attachments[0].data, "\0--b\r\n", 6);
    for (size_t size = 0; size < body.size; size++) {
        assert_false(multipart_read(&form, STR(FORM_TYPE), (struct str){body.data, size}, &error));
    }
    static const char *const faults[][3] = {
        {"multipart/form-data", "", "needs a boundary"},
        {FORM_TYPE, "{}", "never has the boundary"},
        {FORM_TYPE, PART("request", "{}"), "cut short"},
        {FORM_TYPE, PART("a", "") "--b--", "lacks the part \"request\""},
        {FORM_TYPE, PART("request", "") PART("request", "") "--b--", "two parts"},
        {FORM_TYPE, PART("\"\"", "") "--b--", "without a Content-Disposition"},
    };
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        assert_false(multipart_read(&form, str_of(faults[i][0]), str_of(faults[i][1]), &error));
        assert_contains(error.message, faults[i][2]);
    }
}

static const size_t unit = IMAGE_STORE_LEAST_BYTES;

static struct stored_pixels *store_one(struct image_store *store, uint8_t key) {
    struct error error;
    struct stored_pixels *entry = image_store_reserve(store, &(struct image){.key = {key}}, 2 * unit, &error);
    assert_non_null(entry);
    image_store_publish(entry, unit);
    return entry;
}

static bool holds(struct image_store *store, uint8_t key) {
    struct stored_pixels *entry = image_store_find(store, (const uint8_t[IMAGE_KEY_SIZE]){key});
    if (entry) {
        entry->keeper.release(&entry->keeper);
    }
    return entry != NULL;
}

static void the_store_bounds_what_is_held_and_what_is_kept(void **state) {
    (void)state;
    struct image_store store;
    struct error error;
    image_store_init(&store, 4 * unit, 2 * unit);
    struct stored_pixels *entries[] = {store_one(&store, 1), store_one(&store, 2), store_one(&store, 3)};
    assert_null(image_store_reserve(&store, &(struct image){0}, 2 * unit, &error));
    assert_int_equal(error.kind, ERROR_OVERLOADED);
    for (size_t i = 0; i < COUNT_OF(entries); i++) {
        entries[i]->keeper.release(&entries[i]->keeper);
    }
    assert_true(!holds(&store, 1) && holds(&store, 3) && holds(&store, 2));

    struct stored_pixels *entry = store_one(&store, 4);
    entry->keeper.hold(&entry->keeper); // as a pass does
    entry->keeper.release(&entry->keeper);
    image_store_clear(&store);
    assert_true(!holds(&store, 2) && !holds(&store, 4) && store.busy_bytes == unit);
    entry->keeper.release(&entry->keeper);
    assert_true(store.busy_bytes == 0 && store.idle_bytes == 0);
    image_store_destroy(&store);
}

// Its one pixel is grey, of its key's value.
static struct stored_pixels *store_pixel(struct image_store *store, uint8_t key) {
    struct stored_pixels *entry = store_one(store, key);
    entry->image.width = entry->image.height = 1;
    entry->image.pixels = memset(image_store_alloc_pixels(entry, IMAGE_CHANNELS), key, IMAGE_CHANNELS);
    return entry;
}

static void only_an_idle_image_leaves_staging_and_it_keeps_its_pixels(void **state) {
    (void)state;
    uint8_t *staging = malloc((size_t)IMAGE_STAGING_BLOCKS * IMAGE_STAGING_BYTES);
    struct image_store store;
    image_store_init(&store, 8 * unit, 8 * unit);
    image_store_use_staging(&store, staging);
    struct stored_pixels *entries[] = {store_pixel(&store, 1), store_pixel(&store, 2), store_pixel(&store, 3), NULL};
    image_store_vacate_staging(&store);
    assert_ptr_equal(entries[0]->image.pixels, staging);
    assert_ptr_equal(entries[1]->image.pixels, staging + IMAGE_STAGING_BYTES);
    assert_null(entries[2]->staging);

    entries[0]->keeper.release(&entries[0]->keeper);
    image_store_vacate_staging(&store);
    entries[3] = store_pixel(&store, 4);
    assert_ptr_equal(entries[3]->image.pixels, staging);
    assert_ptr_equal(image_store_find(&store, (const uint8_t[IMAGE_KEY_SIZE]){1}), entries[0]);
    for (size_t i = 0; i < COUNT_OF(entries); i++) {
        assert_int_equal(entries[i]->image.pixels[IMAGE_CHANNELS - 1], i + 1);
        entries[i]->keeper.release(&entries[i]->keeper);
    }
    image_store_clear(&store);
    assert_true(store.staging[0].is_free && store.staging[1].is_free && store.busy_bytes == 0);
    image_store_destroy(&store);
    free(staging);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unfiltering_equals_its_twin),
        cmocka_unit_test(resizing_equals_its_twin_however_rows_are_shared_out),
        cmocka_unit_test(a_target_never_passes_the_limit),
        cmocka_unit_test(base64_goes_both_ways),
        cmocka_unit_test(a_form_gives_its_parts),
        cmocka_unit_test(the_store_bounds_what_is_held_and_what_is_kept),
        cmocka_unit_test(only_an_idle_image_leaves_staging_and_it_keeps_its_pixels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

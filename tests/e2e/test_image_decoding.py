"""Decoding against Pillow, and preprocessing against Transformers."""

import hashlib
import io
import itertools
import random
import struct
import subprocess

import numpy as np
import pytest
from harness import BINARY
from image_tools import chunk, png
from PIL import Image, ImageOps
from references.pictures import file_of, picture

PASSES = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
SAMPLES_AND_DEPTHS = {0: (1, [1, 2, 4, 8, 16]), 2: (3, [8, 16]), 3: (1, [1, 2, 4, 8]), 4: (2, [8, 16]), 6: (4, [8, 16])}


@pytest.fixture
def dumped(tmp_path):
    """For each file, the width, the height and the bytes; or the error's message."""

    def dump(files, *arguments):
        paths = [tmp_path / str(index) for index in range(len(files))]
        for path, file in zip(paths, files, strict=True):
            path.write_bytes(file)
        command = [BINARY.parent / "tests" / "dump_image", *arguments]
        names = "".join(f"{path}\n" for path in paths).encode()
        output = io.BytesIO(subprocess.run(command, input=names, stdout=subprocess.PIPE, check=True).stdout)
        results = []
        while line := output.readline().decode():
            if line.startswith("error "):
                results.append(line)
            else:
                width, height, size = map(int, line.split())
                results.append((width, height, output.read(size)))
        assert len(results) == len(files)
        return results

    return dump


def on_white(image):
    """Transformers' convert_to_rgb, but for 16-bit grey, which Pillow would clip."""
    if image.mode == "I;16":
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)).convert("RGB")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def assert_same_as_pillow(dumped, files, convert=on_white):
    for (name, file), result in zip(files.items(), dumped(list(files.values())), strict=True):
        image = convert(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
        assert not isinstance(result, str), (name, result)
        assert result[:2] == image.size and bool(result[2] == image.tobytes()), name


def random_png(rng, width, height, depth, colour, interlaced):
    """Any bytes are valid filtered rows. Runs of zeros are what a screenshot has."""
    rows = b""
    for x, y, x_step, y_step in PASSES if interlaced else [(0, 0, 1, 1)]:
        size = -(-len(range(x, width, x_step)) * SAMPLES_AND_DEPTHS[colour][0] * depth // 8)
        for _ in range(y, height if size else 0, y_step):
            runs = b"".join(rng.randbytes(rng.randrange(9)) + bytes(rng.randrange(60)) for _ in range(size))
            rows += bytes([rng.randrange(5)]) + (runs if rng.random() < 0.7 else rng.randbytes(size))[:size].ljust(size)
    entries = rng.randint(1, 2 ** min(depth, 8))
    palette = chunk(b"PLTE", rng.randbytes(3 * entries)) + chunk(b"tRNS", rng.randbytes(rng.randint(1, entries)))
    palette = palette if colour == 3 else b""
    return png(width, height, depth, colour, rows, interlaced, palette + chunk(b"gAMA", struct.pack(">I", 100000)))


@pytest.mark.filterwarnings("ignore:Palette images")
def test_every_kind_of_png(dumped):
    rng = random.Random(0)
    files = {
        (colour, depth, interlaced, size): random_png(rng, *size, depth, colour, interlaced)
        for colour, (_, depths) in SAMPLES_AND_DEPTHS.items()
        for depth, interlaced, size in itertools.product(depths, [False, True], [(1, 1), (3, 2), (67, 21)])
    }
    files["dim 16-bit grey"] = file_of(Image.fromarray(np.arange(600, dtype=np.uint16).reshape(20, 30)))
    files |= {mode: file_of(picture(1920, 1080).convert(mode), compress_level=1) for mode in ("RGB", "RGBA")}
    assert_same_as_pillow(dumped, files)


def transparent_files():
    value, alpha = np.mgrid[:256, :256].astype(np.uint8)
    every_pair = Image.fromarray(np.stack([value, ~value, value ^ alpha, alpha], -1))
    few = picture(40, 30).quantize(16)
    one_clear_pixel = {place: picture(9, 3).convert("RGBA") for place in [(0, 0), (7, 1), (8, 2)]}
    for place, image in one_clear_pixel.items():
        image.putpixel(place, (0, 0, 0, 254))
    return {
        **{mode: file_of(every_pair.convert(mode)) for mode in ("RGBA", "LA")},
        **{place: file_of(image) for place, image in one_clear_pixel.items()},
        **{("webp", lossless): file_of(every_pair, "WEBP", lossless=lossless, method=0) for lossless in (False, True)},
        "one clear entry": file_of(few, transparency=3),
        "entries with alpha": file_of(few, transparency=bytes(range(0, 256, 20))),
        **{
            f"a clear colour in {image.mode}": file_of(image, transparency=image.getpixel((0, 0)))
            for image in (few.convert("RGB"), few.convert("L"), few.convert("1"))
        },
    }


def test_transparency_is_blended_onto_white(dumped):
    assert_same_as_pillow(dumped, transparent_files())


@pytest.mark.reference
def test_transparency_equals_transformers(dumped):
    from transformers.image_transforms import convert_to_rgb

    assert_same_as_pillow(dumped, transparent_files(), lambda image: Image.fromarray(convert_to_rgb(image, True)))


def test_a_clear_colour_is_matched_at_the_files_own_depth(dumped):
    """The first pixel has that colour, and the second another one."""
    cases = [
        (2, 0, b"\x60", (1,), [170] * 3),
        (4, 0, b"\x12", (1,), [34] * 3),
        (16, 0, b"\x80\x01\x80\x02", (0x8001,), [128] * 3),
        (16, 2, bytes([1, 2, 3, 4, 5, 6, 1, 2, 3, 4, 5, 7]), (0x102, 0x304, 0x506), [1, 3, 5]),
    ]
    for depth, colour, row, clear, second in cases:
        file = png(2, 1, depth, colour, b"\0" + row, extra=chunk(b"tRNS", struct.pack(f">{len(clear)}H", *clear)))
        assert dumped([file]) == [(2, 1, bytes([255, 255, 255, *second]))], (depth, colour)


def test_black_on_clear_and_16_bit_grey_look_as_they_do_on_a_screen(dumped):
    grey = picture(64, 32).convert("L")
    ink = Image.merge("RGBA", [*Image.new("RGB", grey.size).split(), ImageOps.invert(grey)])
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    assert dumped([file_of(ink), file_of(deep)]) == dumped([file_of(grey)]) * 2


def test_jpeg_and_webp(dumped):
    image = picture(203, 117)
    clear = image.copy()
    clear.putalpha(picture(203, 117, seed=1).convert("L"))
    inks = Image.merge("CMYK", [*image.split(), clear.getchannel("A")])
    files = {
        (source.mode, progressive, sampling): file_of(source, "JPEG", progressive=progressive, subsampling=sampling)
        for source in (image, image.convert("L"), inks)
        for progressive, sampling in itertools.product([False, True], [0, 1, 2])
    }
    files["rgb"] = file_of(image, "JPEG", keep_rgb=True)
    files["restarts"] = file_of(image, "JPEG", restart_marker_rows=1)
    files["several pictures"] = file_of(image, "MPO", save_all=True, append_images=[picture(50, 50)])
    for source, lossless in itertools.product([image, clear], [False, True]):
        files["webp", source.mode, lossless] = file_of(source, "WEBP", lossless=lossless, method=0)
    assert_same_as_pillow(dumped, files)


def test_photos_are_turned_upright(dumped):
    files = {}
    for kind, orientation, endian in itertools.product(["JPEG", "PNG", "WEBP"], range(10), "<>"):
        exif = Image.Exif()
        exif.endian = endian
        exif.update({0x10F: "maker", 0x112: orientation})
        files[kind, orientation, endian] = file_of(picture(75, 41), kind, exif=exif.tobytes())
    assert_same_as_pillow(dumped, files)
    assert dumped([files["JPEG", 6, "<"]])[0][:2] == (41, 75)


def test_a_bad_file_gets_its_cause(dumped):
    image = picture(64, 48)
    frames = {"save_all": True, "append_images": [picture(64, 48, seed=1)]}
    whole = file_of(image)
    jpeg, progressive = file_of(image, "JPEG"), file_of(image, "JPEG", progressive=True)
    frame = jpeg.index(b"\xff\xc0") + 5
    last_scan = progressive[progressive.rindex(b"\xff\xda") : -2]
    cases = [
        *((file[: len(file) * 3 // 4], "cut short") for file in (whole, jpeg, progressive, file_of(image, "WEBP"))),
        (file_of(image, "PNG", **frames), "PNG file is animated"),
        (file_of(image, "WEBP", **frames), "WebP file is animated"),
        (file_of(image, "GIF"), "a GIF file: send PNG, JPEG or WebP"),
        (b"", "0 bytes are not a PNG"),
        (png(20000, 20000, 8, 2, b""), "20000 x 20000 pixels"),
        (png(2**32 - 1, 2**32 - 1, 16, 6, b""), "4294967295 x 4294967295 pixels"),
        (png(0, 5, 8, 2, b""), "0 x 5 pixels"),
        (jpeg[:frame] + struct.pack(">HH", 60000, 60000) + jpeg[frame + 4 :], "60000 x 60000 pixels"),
        (jpeg[:frame] + struct.pack(">HH", 600, 600) + jpeg[frame + 4 :], "premature end of data segment"),
        (progressive[:-2] + last_scan * 100 + b"\xff\xd9", "JPEG file"),
        (png(1, 1, 8, 2, bytes(3)), "do not fit its width and height"),
        (png(1, 1, 8, 2, bytes(5)), "do not fit its width and height"),
        (png(1, 1, 8, 2, b"\5abc"), "unknown filter 5"),
        (png(1, 1, 4, 2, bytes(4)), "unknown depth"),
        (png(1, 1, 8, 3, bytes(2)), "PLTE"),
        (png(1, 1, 8, 2, bytes(4), extra=chunk(b"tRNS", b"\0")), "tRNS"),
        (whole[:-20] + bytes([whole[-20] ^ 1]) + whole[-19:], "damaged"),
    ]
    for (_, cause), result in zip(cases, dumped([file for file, _ in cases]), strict=True):
        assert isinstance(result, str) and cause in result, (cause, result[:200])


def test_every_cut_is_refused_and_no_damage_is_fatal(dumped):
    rng = random.Random(1)
    exif = Image.Exif()
    exif[0x112] = 6
    for kind in ("PNG", "JPEG", "WEBP"):
        file = file_of(picture(19, 13), kind, exif=exif.tobytes())
        # A JPEG's last two bytes only mark its end.
        assert all(isinstance(result, str) for result in dumped([file[:size] for size in range(len(file) - 2)]))
        places = [rng.randrange(len(file)) for _ in range(200)]
        results = dumped([file[:place] + rng.randbytes(1) + file[place + 1 :] for place in places])
        assert {type(result) for result in results} == {str, tuple}


RECORDED = {
    (1, 1): (256, 256, "e42f68e1a2969713"),
    (200, 1): (3648, 32, "2ba9001006098027"),
    (272, 336): (256, 320, "3dd6c98f5f341690"),
    (383, 257): (384, 256, "cded0a35cf7c7e32"),
    (640, 480): (640, 480, "a958703cece77b5b"),
    (1001, 733): (992, 736, "1663b0400a2ba98e"),
    (1280, 720): (1280, 704, "29c8e4ae5e683df0"),
    (1920, 1080): (1920, 1088, "65eb67ded750ae56"),
}


def test_recorded_patches(dumped):
    for (width, height), expected in RECORDED.items():
        y, x, channel = np.ogrid[:height, :width, :3]
        pixels = ((7 * x + 13 * y + 101 * channel + x * y) % 256).astype(np.uint8)
        ((*size, patches),) = dumped([file_of(Image.fromarray(pixels), compress_level=0)], "patches")
        assert (*size, hashlib.sha256(patches).hexdigest()[:16]) == expected


@pytest.mark.reference
def test_patches_of_50_sizes_equal_transformers(dumped, checkpoint):
    from transformers import AutoImageProcessor

    processor = AutoImageProcessor.from_pretrained(checkpoint("qwen3.5-0.8b"))
    rng = np.random.default_rng(0)
    sizes = [(48, 80), (336, 272), (1, 199), (5000, 25), (320, 303), (303, 320)]
    while len(sizes) < 50:
        size = np.exp(rng.uniform(1, 7, 2)).astype(int)
        sizes += [tuple(size)] * bool(size.max() <= 200 * size.min())
    for width, height in sizes:
        image = Image.fromarray(rng.integers(256, size=(height, width, 3), dtype=np.uint8))
        expected = processor(images=[image], return_tensors="pt")
        ((*size, patches),) = dumped([file_of(image, compress_level=0)], "patches")
        assert [1, size[1] // 16, size[0] // 16] == expected["image_grid_thw"][0].tolist(), image.size
        assert bool(patches == expected["pixel_values"].numpy().tobytes()), image.size

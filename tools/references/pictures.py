"""Seeded pictures, and the forms in which requests carry them."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

from .samples import Json


def picture(width: int, height: int, seed: int = 0) -> Image.Image:
    """Like a screen: flat boxes, a gradient and a patch of noise."""
    rng = np.random.default_rng([seed, width, height])
    y, x = np.mgrid[:height, :width]
    pixels = np.stack([x * 255 // width, y * 255 // height, np.full_like(x, rng.integers(256))], -1).astype(np.uint8)
    for index in range(8):
        top, left = rng.integers(height), rng.integers(width)
        box = pixels[top : top + 1 + rng.integers(height) // 2, left : left + 1 + rng.integers(width) // 2]
        box[:] = rng.integers(256, size=box.shape if index == 7 else 3)
    return Image.fromarray(pixels)


def file_of(image: Image.Image, kind: str = "PNG", **settings: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **settings)
    return file.getvalue()


def base64_of(file: bytes) -> str:
    return base64.b64encode(file).decode()


def data_url(image: Image.Image, kind: str = "PNG") -> str:
    return f"data:image/{kind.lower()};base64,{base64_of(file_of(image, kind))}"


def asset(image: Image.Image) -> Json:
    return {"type": "image", "format": "png", "data_base64": base64_of(file_of(image))}


def opened(text: str) -> Image.Image:
    """From a data URL or bare base64. Transformers' processors convert it to RGB."""
    return Image.open(io.BytesIO(base64.b64decode(text.rpartition(",")[2])))

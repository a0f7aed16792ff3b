"""Qwen3.5's vision encoder."""

from dataclasses import dataclass
from pathlib import Path

from .recipe import Json, Recipe, write_json
from .streaming import Tensor, linear

VISUAL = "model.visual."
PLACES = 48 * 48
PATCH_SHAPE = 3, 2, 16, 16


@dataclass(frozen=True)
class VisionShape:
    width: int
    mlp_width: int
    layers: int
    heads: int


VISION_SHAPES = {
    "0.8b": VisionShape(768, 3072, 12, 12),
    "2b": VisionShape(1024, 4096, 24, 16),
    "4b": VisionShape(1024, 4096, 24, 16),
    "9b": VisionShape(1152, 4304, 27, 16),
    "27b": VisionShape(1152, 4304, 27, 16),
}
# By head size: the narrowest that have several heads and that a GPU takes.
SMALL_VISION_SHAPES = {64: VisionShape(128, 208, 2, 2), 72: VisionShape(576, 208, 2, 8)}


def vision_shape_of(size: str, recipe: Recipe) -> VisionShape:
    vision = VISION_SHAPES[size]
    return vision if recipe.real_size else SMALL_VISION_SHAPES[vision.width // vision.heads]


def vision_config(vision: VisionShape, out_width: int) -> Json:
    return {
        "deepstack_visual_indexes": [],
        "depth": vision.layers,
        "hidden_act": "gelu_pytorch_tanh",
        "hidden_size": vision.width,
        "in_channels": 3,
        "intermediate_size": vision.mlp_width,
        "model_type": "qwen3_5",
        "num_heads": vision.heads,
        "num_position_embeddings": PLACES,
        "out_hidden_size": out_width,
        "patch_size": 16,
        "spatial_merge_size": 2,
        "temporal_patch_size": 2,
    }


def write_preprocessing(folder: Path) -> None:
    preprocessing = {
        "size": {"longest_edge": 16777216, "shortest_edge": 65536},
        "patch_size": 16,
        "temporal_patch_size": 2,
        "merge_size": 2,
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
        "processor_class": "Qwen3VLProcessor",
        "image_processor_type": "Qwen2VLImageProcessorFast",
    }
    write_json(folder / "preprocessor_config.json", preprocessing)


def layer_norm(name: str, width: int) -> list[Tensor]:
    return [Tensor(f"{name}.weight", (width,), 0.2, 1.0), Tensor(f"{name}.bias", (width,), 0.1)]


def biased(name: str, outputs: int, inputs: int, gain: float) -> list[Tensor]:
    return [linear(name, outputs, inputs, gain), Tensor(f"{name}.bias", (outputs,), 0.1 * gain)]


def vision_tensors(vision: VisionShape, out_width: int, out_deviation: float) -> list[Tensor]:
    """The pixels outweigh the places and the biases, and the features are about `out_deviation` in size."""
    width = vision.width
    out_gain = vision.layers**-0.5
    tensors = [
        Tensor(f"{VISUAL}patch_embed.proj.weight", (width, *PATCH_SHAPE), 0.04),
        Tensor(f"{VISUAL}patch_embed.proj.bias", (width,), 0.1),
        Tensor(f"{VISUAL}pos_embed.weight", (PLACES, width), 0.5),
    ]
    for index in range(vision.layers):
        block = f"{VISUAL}blocks.{index}"
        tensors += [
            *layer_norm(f"{block}.norm1", width),
            *biased(f"{block}.attn.qkv", 3 * width, width, 1.3),  # sharp enough for positions to matter
            *biased(f"{block}.attn.proj", width, width, 0.7 * out_gain),
            *layer_norm(f"{block}.norm2", width),
            *biased(f"{block}.mlp.linear_fc1", vision.mlp_width, width, 1.0),
            *biased(f"{block}.mlp.linear_fc2", width, vision.mlp_width, out_gain),
        ]
    return [
        *tensors,
        *layer_norm(f"{VISUAL}merger.norm", width),
        *biased(f"{VISUAL}merger.linear_fc1", 4 * width, 4 * width, 1.0),
        *biased(f"{VISUAL}merger.linear_fc2", out_width, 4 * width, 1.5 * out_deviation),
    ]

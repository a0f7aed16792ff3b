"""Clef: a whole Qwen3.5 beside its joint schema head."""

from dataclasses import replace
from pathlib import Path

from . import qwen35
from .qwen_vision import biased, layer_norm, vision_shape_of, write_preprocessing
from .recipe import Json, Recipe, write_json
from .streaming import Tensor, linear, write_files, write_shards

SIZES = {"clef": "27b", "clef-flash": "9b"}
REAL_HEAD = {"width": 1024, "routing_layers": 2, "layers": 4, "heads": 16, "feedforward": 4096}
# A device gives vectors in pieces of 256 values, so both small widths need two pieces and fill neither.
SMALL_HEAD = {"width": 288, "routing_layers": 2, "layers": 2, "heads": 18, "feedforward": 160}
SMALL_WIDTH = 320


def attention(name: str, width: int) -> list[Tensor]:
    return [
        Tensor(f"{name}.in_proj_weight", (3 * width, width), 1.5 / width**0.5),
        Tensor(f"{name}.in_proj_bias", (3 * width,), 0.2),
        *biased(f"{name}.out_proj", width, width, 1.0),
    ]


def head_tensors(config: Json) -> list[Tensor]:
    hidden, width, inner = config["hidden_size"], config["width"], config["feedforward"]
    projections = {"memory": 1.0, "question": 0.7, "option_question": 1.0, "global": 0.5, "option_context": 2.0}
    tensors = [
        *layer_norm("hidden_norm", hidden),
        *[linear(f"{name}_projection", width, hidden, gain) for name, gain in projections.items()],
        linear("option_lexical_projection", width, hidden, 10.0),
        Tensor("type_embedding.weight", (3, width), 1.0),
        *[tensor for name in ("option_summary", "field", "option") for tensor in layer_norm(f"{name}_norm", width)],
        *biased("residual_scorer.0", width, 4 * width, 1.5),
        *biased("residual_scorer.3", 1, width, 3.0),
        Tensor("prior_logit_scale", (), 0.1, 2.5),
        Tensor("joint_logit_scale", (), 0.1, 2.0),
        Tensor("residual_gate", (), 0.1, 0.7),
    ]
    for layer in (f"evidence_layers.{index}" for index in range(config["routing_layers"])):
        for name in ("query", "memory", "feedforward"):
            tensors += layer_norm(f"{layer}.{name}_norm", width)
        tensors += attention(f"{layer}.attention", width)
        tensors += biased(f"{layer}.feedforward.0", inner, width, 1.0)
        tensors += biased(f"{layer}.feedforward.3", width, inner, 1.0)
    for layer in (f"layers.{index}" for index in range(config["layers"])):
        for number in (1, 2, 3):
            tensors += layer_norm(f"{layer}.norm{number}", width)
        tensors += attention(f"{layer}.self_attn", width) + attention(f"{layer}.multihead_attn", width)
        tensors += biased(f"{layer}.linear1", inner, width, 1.0) + biased(f"{layer}.linear2", width, inner, 1.0)
    return tensors


def write(size: str, folder: Path, recipe: Recipe) -> None:
    shape, vocabulary = qwen35.write_vocabulary(folder, size, recipe, resaved=True)
    shape = shape if recipe.real_size else replace(shape, width=SMALL_WIDTH)
    vision = vision_shape_of(size, recipe)
    write_json(folder / "config.json", qwen35.whole_config(shape, vision, vocabulary))
    write_preprocessing(folder)
    tensors = qwen35.language_tensors(shape, "BF16") + qwen35.vision_encoder_tensors(shape, vision)
    write_shards(folder, tensors, shape.shards, recipe.seed)
    config = {"hidden_size": shape.width, **(REAL_HEAD if recipe.real_size else SMALL_HEAD)}
    write_json(folder / "joint_head_config.json", config)
    write_files({folder / "joint_head.safetensors": head_tensors(config)}, recipe.seed)

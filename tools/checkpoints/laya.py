"""Laya's three variants: a ModernBERT encoder under a transformer head that scores each option."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from . import modernbert
from .recipe import Recipe, Tensors, write_json
from .vocabulary import BYTE_LEVEL, METASPACE, Pipeline

HEAD_LAYERS = 2
TEMPERATURE_BY_OPTIONS = {
    "choice:2": 1.9063563346862793,
    "choice:3-5": 1.7601518630981445,
    "choice:6-10": 1.0000158548355103,
    "choice:11+": 0.10058280825614929,
    "score:3-5": 1.2514300346374512,
    "noul:2": 1.983399510383606,
}


@dataclass(frozen=True)
class Variant:
    encoder: str
    shape: modernbert.Shape
    pipeline: Pipeline
    max_len: int
    head_max_len: int
    temperature: tuple[float, float, float]
    temperature_by_options: dict[str, float]
    temperature_dtype: str = "float32"


ENGLISH = Variant(
    "answerdotai/ModernBERT-large",
    modernbert.LARGE,
    BYTE_LEVEL,
    max_len=512,
    head_max_len=192,
    temperature=(1.6369030475616455, 1.2514300346374512, 1.983399510383606),
    temperature_by_options=TEMPERATURE_BY_OPTIONS,
)
MULTILINGUAL = Variant(
    "jhu-clsp/mmBERT-base",
    modernbert.MULTILINGUAL_BASE,
    METASPACE,
    max_len=1024,
    head_max_len=256,
    temperature=(1.0, 1.0, 1.0),
    temperature_by_options={},
)
TYPED_DECISIONS = Variant(
    "answerdotai/ModernBERT-large",
    modernbert.LARGE,
    BYTE_LEVEL,
    max_len=1024,
    head_max_len=256,
    temperature=(1.0148024559020996, 1.0374259948730469, 1.0575125217437744),
    temperature_by_options=TEMPERATURE_BY_OPTIONS,
    temperature_dtype="float16",
)


def add_head(tensors: Tensors, width: int) -> None:
    tensors.normal("type_emb.weight", (3, width), 0.3)
    for index in range(HEAD_LAYERS):
        layer = f"head.layers.{index}"
        tensors.norm(f"{layer}.norm1", width, bias=True)
        tensors.normal(f"{layer}.self_attn.in_proj_weight", (3 * width, width), modernbert.ATTENTION_GAIN / width**0.5)
        tensors.normal(f"{layer}.self_attn.in_proj_bias", (3 * width,), 0.2)
        tensors.linear(f"{layer}.self_attn.out_proj", width, width, 0.4, bias=True)
        tensors.norm(f"{layer}.norm2", width, bias=True)
        tensors.linear(f"{layer}.linear1", 4 * width, width, 1.0, bias=True)
        tensors.linear(f"{layer}.linear2", width, 4 * width, 0.5, bias=True)
    tensors.norm("scorer.0", width, bias=True)
    tensors.linear("scorer.1", width, width, 1.0, bias=True)
    tensors.linear("scorer.3", 1, width, 6.0, bias=True)
    tensors.linear("act_head.0", 256, width + 4, 1.0, bias=True)
    tensors.linear("act_head.2", 2, 256, 1.0, bias=True)


def write(variant: Variant, folder: Path, recipe: Recipe) -> None:
    tensors = Tensors(recipe.seed, np.float16)
    encoder = modernbert.add_encoder(tensors, "encoder.", variant.shape, variant.pipeline, folder / "tokenizer", recipe)
    if variant is MULTILINGUAL:
        # As in the published file, where both mislead: the sequence starts with <bos>, and positions are rotary.
        encoder |= {"cls_token_id": encoder["sep_token_id"], "position_embedding_type": "sans_pos"}
    add_head(tensors, encoder["hidden_size"])
    tensors["temperature"] = np.ones(3, variant.temperature_dtype)
    config = {
        "encoder": variant.encoder,
        "head_layers": HEAD_LAYERS,
        "max_len": variant.max_len,
        "head_max_len": variant.head_max_len,
        "act_costs": {"escalate": 0.5},
        "amp_dtype": "bf16",
        "temperature": variant.temperature,
        "temperature_by_options": variant.temperature_by_options,
    }
    write_json(folder / "rl_agent_config.json", config)
    write_json(folder / "encoder" / "config.json", modernbert.in_new_spelling(encoder))
    tensors.save(folder / "model.safetensors")

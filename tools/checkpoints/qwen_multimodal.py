"""JEMM, D3, pplx-decider and OmniJev, which were tuned from a Qwen and see images."""

from dataclasses import replace
from itertools import product
from pathlib import Path
from string import ascii_uppercase

from . import qwen35
from .adapters import ATTENTION_MLP_AND_WIDE_DELTA, EVERY_LINEAR, write_adapter
from .qwen_vision import biased, vision_shape_of, write_preprocessing
from .qwen_vocabulary import write_tokenizer
from .recipe import Recipe, read_json, write_json
from .streaming import Tensor, by_name, write_files, write_shards
from .torch_file import write_torch_file
from .vocabulary import added_token

D3_CODES = 255
D3_SIZES = {"d3": "27b", "d3-flash": "9b", "d3-mini": "4b", "d3-nano": "2b", "d3-lite": "0.8b"}


def write_jemm(folder: Path, recipe: Recipe) -> None:
    """The base model, which the real adapter names by its hub id, is in base/."""
    weights = by_name(qwen35.write_whole("27b", folder / "base", recipe, is_qwen38=True))
    write_adapter(folder, weights, EVERY_LINEAR, 16, "F32", "base", recipe.seed)
    # The real temperatures are so alike that mixing them up would pass a test.
    write_json(folder / "decision_config.json", {"temperature": 1.35, "mm_temperature": 0.9, "threshold": 0.98})


def write_d3(size: str, folder: Path, recipe: Recipe, is_pplx: bool = False) -> None:
    shape, vocabulary = qwen35.write_vocabulary(folder, size, recipe, resaved=True)
    shape = replace(shape, layers=max(shape.layers, 8))  # attention in the last layer alone would hide its direction
    vision = vision_shape_of(size, recipe)
    write_json(folder / "config.json", qwen35.whole_config(shape, vision, vocabulary))
    write_preprocessing(folder)
    tensors = qwen35.language_tensors(replace(shape, tied=True), "BF16") + qwen35.vision_encoder_tensors(shape, vision)
    tensors = [replace(tensor, name=tensor.name.removeprefix("model.")) for tensor in tensors]
    write_shards(folder, tensors, shape.shards, recipe.seed)
    readout = Tensor("weight", (D3_CODES, shape.width), qwen35.LOGIT_DEVIATION / shape.width**0.5)
    write_files({folder / "readout.safetensors": [readout]}, recipe.seed)
    ids = read_json(folder / "tokenizer.json")["model"]["vocab"]
    candidates = [*ascii_uppercase, *map("".join, product(ascii_uppercase, repeat=2))]
    codes = [code for code in candidates if code in ids][:D3_CODES]
    config = {
        **({} if is_pplx else {"format_id": "d3-code-readout-v1", "prompt": "d3"}),
        "format_version": 1,
        "codes": codes,
        "token_ids": [ids[code] for code in codes],
        "temperature": 1.2,
        "attention_mode": "noncausal_full_attention",
        "readout_dtype": "float32",
        "max_length": None,
    }
    write_json(folder / "decision_config.json", config)


def write_pplx_joint(folder: Path, recipe: Recipe) -> None:
    write_d3("4b", folder, recipe, is_pplx=True)
    config = read_json(folder / "decision_config.json")
    write_json(folder / "decision_config.json", config | {"format_version": 2, "max_pixels": 1638400})
    protocol = {"version": 3, "template": "joint-question-inline-readout-v1", "marker": "<|fim_suffix|>"}
    write_json(
        folder / "joint_config.json", protocol | {"readout_offset": 0, "max_questions": None, "max_length": None}
    )


def write_head(path: Path, linears: dict[str, tuple[int, int, float]], others: list[Tensor], seed: int) -> None:
    tensors = [tensor for name, sizes in linears.items() for tensor in biased(name, *sizes)] + others
    write_torch_file(path, by_name([replace(tensor, dtype="F32") for tensor in tensors]), seed)


def write_omnijev(folder: Path, recipe: Recipe) -> None:
    """The base model is in base/."""
    weights = by_name(qwen35.write_whole("4b", folder / "base", recipe))
    write_adapter(folder, weights, ATTENTION_MLP_AND_WIDE_DELTA, 32, "F32", "base", recipe.seed)
    size = write_tokenizer(folder, recipe.tokenizer, resaved=True, thinks_by_default=True).size
    tokenizer = read_json(folder / "tokenizer.json")
    tokenizer["added_tokens"] += [
        added_token(size + i, text, True, False) for i, text in enumerate(["<|opt|>", "<|/opt|>"])
    ]
    write_json(folder / "tokenizer.json", tokenizer)
    embedding = weights[f"{qwen35.LANGUAGE}embed_tokens.weight"]
    width = embedding.shape[1]
    write_torch_file(folder / "new_tok_emb.pt", replace(embedding, name="markers", shape=(2, width)), recipe.seed)

    wide, narrow = (1024, 512) if recipe.real_size else (320, 64)
    scorer = {
        **{f"{name}.0": (wide, width, 1.0) for name in ("opt", "que")},
        **{f"{name}.2": (wide, wide, 1.5) for name in ("opt", "que")},
        "score": (1, wide, 3.0),
        "abstain": (1, wide, 1.0),
        "feat": (wide, 6, 0.03),
        "feat_lin": (1, 6, 0.1),
    }
    write_head(folder / "head.pt", scorer, [Tensor("log_tau", (3,), 0.3)], recipe.seed)
    ordinal = {f"{name}.0": (narrow, width, 1.0) for name in ("z", "cut")}
    write_head(folder / "ord.pt", ordinal | {f"{name}.2": (1, narrow, 1.5) for name in ("z", "cut")}, [], recipe.seed)
    meta = {"temperatures": {"noul": 1.2, "choice": 0.8, "score": 1.4}, "biases": {"noul": 0.3}}
    write_json(folder / "head_meta.json", meta | {"norm": "softmax", "lm_feats": True, "ordinal": True})

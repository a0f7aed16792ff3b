"""Cua-S1, Decider, JEV and Nimble, which were tuned from a Qwen, and the Deciders on Gemma."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from . import dense, qwen35
from .adapters import ATTENTION_AND_MLP, ATTENTION_MLP_AND_WIDE_DELTA, EVERY_LINEAR, write_adapter
from .qwen_vision import vision_shape_of, write_preprocessing
from .recipe import Json, Recipe, write_json
from .streaming import Tensor, by_name, write_files

DECIDER_CONFIGS: dict[str, Json] = {
    "0.8b": {"version": "0.8b-v1", "temperature": 1.03},
    "2b": {
        "version": "2b-v11",
        "temperature": 1.145,
        "temperature_by_type": {"choice": 1.164, "noul": 1.624, "score": 1.124},
    },
    "4b": {
        "version": "4b-v2.1",
        "temperature": 1.099,
        "temperature_by_type": {"choice": 1.110, "noul": 1.560, "score": 1.287},
    },
}
# The real decider-12b reads nouls at a temperature of 0.05, at which nearly every probability is 0 or 1.
GEMMA_DECIDER_CONFIGS: dict[str, Json] = {
    "decider-12b": {"temperature_by_type": {"choice": 1.5, "noul": 0.8, "score": 1.0}, "isolated_levels": True},
    "decider-chat-31b": {"temperature_by_options": {"a": 2.0, "b": -0.6, "min": 0.05}},
}


def write_cua(folder: Path, recipe: Recipe) -> None:
    """The base model, which the real adapter names by its hub id, is in base/."""
    # With the default seed's own draw, this model's long fixed prompt gives one letter 99% whatever the question.
    tensors = qwen35.write_whole("4b", folder / "base", replace(recipe, seed=recipe.seed + 1))
    weights = {tensor.name.replace(qwen35.LANGUAGE, "model."): tensor for tensor in tensors}
    write_adapter(folder / "text", weights, ATTENTION_AND_MLP, 16, "F32", "base", recipe.seed)
    targets = [*ATTENTION_AND_MLP, "linear_fc1", "linear_fc2"]
    write_adapter(folder / "multimodal", by_name(tensors), targets, 16, "F32", "base", recipe.seed)


def write_decider(size: str, folder: Path, recipe: Recipe) -> None:
    shape, vocabulary = qwen35.write_vocabulary(folder, size, recipe, resaved=True)
    config = {"architectures": ["Qwen3_5ForCausalLM"], **qwen35.text_config(shape, vocabulary)}
    write_json(folder / "config.json", config)
    settings: Json = {
        "images": size != "0.8b",
        "layout": "plain",
        "isolated_levels": True,
        "neutralize_none": False,
        "schema_first": False,
        "max_options": 255,
        "max_state_tokens": 32768,
    }
    write_json(folder / "decider_config.json", DECIDER_CONFIGS[size] | settings)
    write_files({folder / "model.safetensors": qwen35.language_tensors(shape, "BF16")}, recipe.seed)
    if size != "0.8b":
        vision = vision_shape_of(size, recipe)
        write_json(folder / "vision" / "config.json", qwen35.whole_config(shape, vision, vocabulary))
        write_preprocessing(folder / "vision")
        write_files(
            {folder / "vision" / "visual.safetensors": qwen35.vision_encoder_tensors(shape, vision)}, recipe.seed
        )


def write_gemma_decider(name: str, folder: Path, recipe: Recipe) -> None:
    """Both have the 31B's shapes."""
    dense.write(dense.MODELS["gemma-4-31b"], folder, recipe)
    settings = {"version": name.removeprefix("decider-"), "layout": "chat", "neutralize_none": False}
    write_json(folder / "decider_config.json", settings | GEMMA_DECIDER_CONFIGS[name])


def write_nimble(folder: Path, recipe: Recipe) -> None:
    """The base model, which the real adapter names by its hub id, is in base/."""
    weights = by_name(qwen35.write_whole("9b", folder / "base", recipe))
    write_adapter(folder, weights, EVERY_LINEAR, 16, "F32", "base", recipe.seed)
    qwen35.write_vocabulary(folder, "9b", recipe, resaved=True)
    config = {
        "task": "schema_candidate_classification_v1",
        "model": "base",
        "revision": None,
        "prompt_code_sha256": "a0a0f94d0f65e972bc20d088678ad3d595ff1c42b9c0d78f96034526303f63fc",
    }
    write_json(folder / "schema_config.json", config)
    write_json(folder / "temperature_config.json", {"temperature": 2.179078721266035})


def write_jev(folder: Path, recipe: Recipe) -> None:
    weights = by_name(qwen35.write_whole("27b", folder, recipe, is_qwen38=True))
    targets = [*ATTENTION_MLP_AND_WIDE_DELTA, "lm_head"]
    write_adapter(folder / "adapter_vllm", weights, targets, 32, "BF16", "Qwen/Qwen3.8-27B", recipe.seed)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    verbalizers = ["false", "true", *"012345", *"ABCDEFGHIJKLMNOP"]
    # The real biases and temperatures are so near 0 and 1 that leaving them out would pass a test.
    head = {
        "verbalizer_ids": [tokenizer.token_to_id(text) for text in verbalizers],
        "bias": np.random.default_rng(recipe.seed).normal(0, 0.3, len(verbalizers)).tolist(),
        "slots": {"ranges": {"noul": [0, 2], "score": [2, 8], "choice": [8, 24]}, "verbalizers": verbalizers},
    }
    write_json(folder / "adapter_vllm" / "decision_head.json", head)
    write_json(folder / "calibration.json", {"per_kind": {"noul": 1.14, "score": 0.93, "choice": 1.26}})


def write_jev_text(folder: Path, recipe: Recipe) -> None:
    weights = by_name(qwen35.write_whole("9b", folder, recipe))
    write_adapter(folder / "adapter", weights, ATTENTION_MLP_AND_WIDE_DELTA, 16, "F32", "Qwen/Qwen3.5-9B", recipe.seed)
    width = weights["lm_head.weight"].shape[1]
    verbalizers = ["false", "true", *"012345", *"ABCDEFGHIJKLMNOP"]
    head = [
        Tensor("proj.weight", (len(verbalizers), width), qwen35.LOGIT_DEVIATION / width**0.5),
        Tensor("proj.bias", (len(verbalizers),), 0.3),
    ]
    write_files({folder / "head.safetensors": head}, recipe.seed)
    slots = {
        "num_slots": len(verbalizers),
        "ranges": {"noul": [0, 2], "score": [2, 8], "choice": [8, 24]},
        "verbalizers": verbalizers,
        "template_version": "bare-v1",
    }
    write_json(folder / "judge_config.json", {"slots": slots, "softcap": 6.0})
    write_json(folder / "calibration.json", {"per_kind": {"noul": 1.14, "score": 0.93, "choice": 1.26}})

"""The tunings of Qwen whose heads are in .pt files: Open-Jev, Valen and Kev. Each one's base model is in base/."""

from dataclasses import replace
from pathlib import Path

from . import qwen35
from .adapters import EVERY_LINEAR, adapter_tensors, write_adapter
from .qwen_vision import VISUAL, vision_shape_of
from .recipe import Recipe, write_json
from .streaming import Tensor, by_name, linear, write_shards
from .torch_file import write_torch_file

POINTER_WIDTH = 256
OPEN_JEV_TEMPERATURES = {"2b": 1.518796342858676, "9b": 1.8969118766347646, "27b": 2.5343690298472983}
KEV_TEMPERATURES = {
    "0.8b": 2.3510958125672174,
    "4b": 2.406050072164233,
    "9b": 2.193649959389252,
    "27b": 1.319507910772894,
}


def text_model(tensors: list[Tensor]) -> dict[str, Tensor]:
    """By the names that they have in the bare language model, which is what these adapters wrap."""
    return {each.name.removeprefix(qwen35.LANGUAGE): each for each in tensors if each.name.startswith(qwen35.LANGUAGE)}


def width_of(tensors: list[Tensor]) -> int:
    return text_model(tensors)["norm.weight"].shape[0]


def write_open_jev(size: str, folder: Path, recipe: Recipe) -> None:
    tensors = qwen35.write_whole(size, folder / "base", recipe, is_qwen38=size == "27b")
    package = folder / "package" / "checkpoint"
    targets = ["q_proj", "k_proj", "v_proj", "o_proj", "in_proj_qkv", "out_proj"]
    write_adapter(package / "adapter", text_model(tensors), targets, 8, "F32", "", recipe.seed)
    config = {"model_id": "base", "revision": None, "max_length": 4096, "lora_rank": 8, "method": "lora_decision_head"}
    write_json(package / "model.json", config)
    write_json(package / "temperature.json", {"temperature": OPEN_JEV_TEMPERATURES[size]})
    # Rows end alike, so the head is strong enough to tell them apart.
    width = width_of(tensors)
    head = [Tensor("weight", (1, width), 4 / width**0.5, dtype="F32"), Tensor("bias", (1,), 0.5, dtype="F32")]
    write_torch_file(package / "head.pt", by_name(head), recipe.seed)


def write_valen(folder: Path, recipe: Recipe) -> None:
    tensors = qwen35.write_whole("2b", folder / "base", recipe)
    layers = vision_shape_of("2b", recipe).layers
    top = (f"{VISUAL}merger.", *(f"{VISUAL}blocks.{index}." for index in range(layers - max(layers // 6, 1), layers)))
    weights = [
        replace(each, name=each.name.replace("model.", "backbone.", 1)) for each in tensors if each.name.startswith(top)
    ]
    weights += [
        replace(each, name="backbone.language_model." + each.name.replace(".weight", ".default.weight"))
        for each in adapter_tensors(text_model(tensors), EVERY_LINEAR, 32, "F32")
    ]
    weights += [
        linear(f"head.{name}", POINTER_WIDTH, width_of(tensors), 1.4, "F32") for name in ("decision", "candidate")
    ]
    config = {"stage": "vision_top", "projection_dim": POINTER_WIDTH, "lora_rank": 32, "max_length": 8192}
    write_json(folder / "config.json", config | {"base_model_name_or_path": "base"})
    optimiser = {"state": {0: {"exp_avg": Tensor("exp_avg", (4,), 1.0, dtype="F32")}}}
    content = {"weights": by_name(weights), "optimizer": optimiser, "python_rng": (3, (1, 2, 3), None)}
    write_torch_file(folder / "checkpoint.pt", content, recipe.seed)


def write_kev(size: str, folder: Path, recipe: Recipe) -> None:
    shape, vocabulary = qwen35.write_vocabulary(folder, size, recipe, resaved=True)
    if size == "27b":
        write_json(folder / "config.json", qwen35.text_config(shape, vocabulary))
        tensors = text_model(qwen35.language_tensors(shape, "BF16"))
        whole = [replace(tensor, name=name) for name, tensor in tensors.items()]
        write_shards(folder, whole, shape.shards, recipe.seed)
    else:
        tensors = text_model(qwen35.write_whole(size, folder / "base", recipe))
        write_adapter(folder, tensors, EVERY_LINEAR, 16, "F32", "", recipe.seed, task="FEATURE_EXTRACTION")
    head = [linear(name, POINTER_WIDTH, shape.width, 2.0, "F32") for name in "qk"]
    head += [Tensor(f"{name}.bias", (POINTER_WIDTH,), 0.4, dtype="F32") for name in "qk"]
    content = {
        "head": by_name(head),
        "temperature": KEV_TEMPERATURES[size],
        "base": "base",
        "base_revision": None,
        "head_dim": POINTER_WIDTH,
        "option_isolation": False,
        "special_embeddings": False,
    }
    write_torch_file(folder / "head.pt", content, recipe.seed)

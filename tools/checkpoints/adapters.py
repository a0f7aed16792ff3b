"""LoRA adapters for a Qwen, as PEFT saves them."""

from pathlib import Path

from .qwen_vision import VISUAL
from .recipe import Json, write_json
from .streaming import Tensor, write_files

ATTENTION_AND_MLP = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
ATTENTION_MLP_AND_WIDE_DELTA = [*ATTENTION_AND_MLP, "in_proj_qkv", "in_proj_z", "out_proj"]
EVERY_LINEAR = [*ATTENTION_AND_MLP, "in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b", "out_proj"]
ADAPTER_SHARE = 0.1  # of each weight's norm
VISION_ADAPTER_SHARE = 0.01
ADAPTER_SCALE = 2


def adapter_tensors(weights: dict[str, Tensor], targets: list[str], rank: int, dtype: str) -> list[Tensor]:
    """`weights` are by the name that the model had when it was tuned."""
    tensors = []
    for name, weight in weights.items():
        module = name.removesuffix(".weight")
        if module.rpartition(".")[2] in targets:
            rows, columns = weight.shape
            share = VISION_ADAPTER_SHARE if name.startswith(VISUAL) else ADAPTER_SHARE
            up_deviation = share * weight.deviation * (columns / rank) ** 0.5 / ADAPTER_SCALE
            tensors += [
                Tensor(f"base_model.model.{module}.lora_A.weight", (rank, columns), columns**-0.5, dtype=dtype),
                Tensor(f"base_model.model.{module}.lora_B.weight", (rows, rank), up_deviation, dtype=dtype),
            ]
    return tensors


def write_adapter(
    folder: Path,
    weights: dict[str, Tensor],
    targets: list[str],
    rank: int,
    dtype: str,
    base: str,
    seed: int,
    task: str = "CAUSAL_LM",
) -> None:
    write_files({folder / "adapter_model.safetensors": adapter_tensors(weights, targets, rank, dtype)}, seed)
    config: Json = {
        "alpha_pattern": {},
        "auto_mapping": None,
        "base_model_name_or_path": base,
        "bias": "none",
        "fan_in_fan_out": False,
        "inference_mode": True,
        "init_lora_weights": True,
        "layer_replication": None,
        "layers_pattern": None,
        "layers_to_transform": None,
        "loftq_config": {},
        "lora_alpha": ADAPTER_SCALE * rank,
        "lora_bias": False,
        "lora_dropout": 0.05,
        "modules_to_save": None,
        "peft_type": "LORA",
        "r": rank,
        "rank_pattern": {},
        "revision": None,
        "target_modules": targets,
        "task_type": task,
        "use_dora": False,
        "use_rslora": False,
    }
    write_json(folder / "adapter_config.json", config)

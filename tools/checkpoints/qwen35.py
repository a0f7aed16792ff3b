"""The Qwen3.5 decoder, which other families share, and the zero-shot chat models.

The multi-token predictor is there by name, and tiny at every size.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from .qwen_vision import VisionShape, vision_config, vision_shape_of, vision_tensors, write_preprocessing
from .qwen_vocabulary import write_tokenizer
from .recipe import Json, Recipe, write_json
from .streaming import Tensor, linear, write_shards
from .vocabulary import Vocabulary, embedding_rows

LANGUAGE = "model.language_model."
ATTENTION_HEAD = 256
DELTA_HEAD = 128
LOGIT_DEVIATION = 2.0
SMALL_MLP_WIDTH = 384


@dataclass(frozen=True)
class Shape:
    width: int
    mlp_width: int
    layers: int
    attention_heads: tuple[int, int]  # all, and those of the keys
    delta_heads: tuple[int, int]
    tied: bool
    shards: int
    small_heads: tuple[tuple[int, int], tuple[int, int]] = (4, 2), (4, 2)
    vocabulary: int = 248320


SHAPES = {
    "0.8b": Shape(1024, 3584, 24, (8, 2), (16, 16), tied=True, shards=1),
    "2b": Shape(2048, 6144, 24, (8, 2), (16, 16), tied=True, shards=1, small_heads=((4, 1), (2, 2))),
    "4b": Shape(2560, 9216, 32, (16, 4), (32, 16), tied=True, shards=2),
    "9b": Shape(4096, 12288, 32, (16, 4), (32, 16), tied=False, shards=4),
    "27b": Shape(5120, 17408, 64, (24, 4), (48, 16), tied=False, shards=11, small_heads=((6, 1), (6, 2))),
}


def write_vocabulary(folder: Path, size: str, recipe: Recipe, resaved: bool = False) -> tuple[Shape, Vocabulary]:
    """Writes the tokenizer's files, and returns the shape that the recipe asks for."""
    recipe.refuse_encoder_options()
    vocabulary = write_tokenizer(folder, recipe.tokenizer, resaved, thinks_by_default=size not in ("0.8b", "2b"))
    shape = SHAPES[size]
    if not recipe.real_size:
        attention, delta = shape.small_heads
        shape = Shape(128, SMALL_MLP_WIDTH, 4, attention, delta, shape.tied, min(shape.shards, 3), vocabulary=0)
    return replace(shape, vocabulary=max(shape.vocabulary, embedding_rows(vocabulary.size))), vocabulary


def has_attention(layer: int) -> bool:
    return layer % 4 == 3


def text_config(shape: Shape, vocabulary: Vocabulary) -> Json:
    return {
        "attention_bias": False,
        "attention_dropout": 0.0,
        "attn_output_gate": True,
        "dtype": "bfloat16",
        "eos_token_id": vocabulary.ids["<|endoftext|>"],
        "full_attention_interval": 4,
        "head_dim": ATTENTION_HEAD,
        "hidden_act": "silu",
        "hidden_size": shape.width,
        "intermediate_size": shape.mlp_width,
        "layer_types": ["full_attention" if has_attention(i) else "linear_attention" for i in range(shape.layers)],
        "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": DELTA_HEAD,
        "linear_num_key_heads": shape.delta_heads[1],
        "linear_num_value_heads": shape.delta_heads[0],
        "linear_value_head_dim": DELTA_HEAD,
        "mamba_ssm_dtype": "float32",
        "max_position_embeddings": 262144,
        "mlp_only_layers": [],
        "model_type": "qwen3_5_text",
        "mtp_num_hidden_layers": 1,
        "num_attention_heads": shape.attention_heads[0],
        "num_hidden_layers": shape.layers,
        "num_key_value_heads": shape.attention_heads[1],
        "rms_norm_eps": 1e-06,
        "rope_parameters": {
            "mrope_interleaved": True,
            "mrope_section": [11, 11, 10],
            "partial_rotary_factor": 0.25,
            "rope_theta": 10000000,
            "rope_type": "default",
        },
        "tie_word_embeddings": shape.tied,
        "vocab_size": shape.vocabulary,
    }


def whole_config(shape: Shape, vision: VisionShape, vocabulary: Vocabulary) -> Json:
    return {
        "architectures": ["Qwen3_5ForConditionalGeneration"],
        "image_token_id": vocabulary.ids["<|image_pad|>"],
        "model_type": "qwen3_5",
        "text_config": text_config(shape, vocabulary),
        "tie_word_embeddings": shape.tied,
        "video_token_id": vocabulary.ids["<|video_pad|>"],
        "vision_config": vision_config(vision, shape.width),
        "vision_end_token_id": vocabulary.ids["<|vision_end|>"],
        "vision_start_token_id": vocabulary.ids["<|vision_start|>"],
    }


def norm(name: str, width: int, mean: float = 0.0, dtype: str = "BF16") -> Tensor:
    """Far enough from its mean that a norm with the wrong weight changes the answer."""
    return Tensor(f"{name}.weight", (width,), 0.2, mean, dtype)


def attention_tensors(mixer: str, shape: Shape, out_gain: float) -> list[Tensor]:
    queries, keys = (heads * ATTENTION_HEAD for heads in shape.attention_heads)
    return [
        linear(f"{mixer}.q_proj", 2 * queries, shape.width, 1.0),
        linear(f"{mixer}.k_proj", keys, shape.width, 1.0),
        linear(f"{mixer}.v_proj", keys, shape.width, 1.0),
        # Queries and keys of this size make attention pick a few tokens, so that tokens do not blur into their mean.
        norm(f"{mixer}.q_norm", ATTENTION_HEAD, 0.4),
        norm(f"{mixer}.k_norm", ATTENTION_HEAD, 0.4),
        linear(f"{mixer}.o_proj", shape.width, queries, 3 * out_gain),
    ]


def delta_tensors(mixer: str, shape: Shape, out_gain: float, fine_dtype: str) -> list[Tensor]:
    heads, key_heads = shape.delta_heads
    values, channels = heads * DELTA_HEAD, (heads + 2 * key_heads) * DELTA_HEAD
    # From heads that remember hundreds of tokens to ones that forget in a few.
    log_rates = tuple(np.linspace(np.log(0.002), np.log(0.5), heads))
    return [
        linear(f"{mixer}.in_proj_qkv", channels, shape.width, 1.0),
        linear(f"{mixer}.in_proj_z", values, shape.width, 1.0),
        linear(f"{mixer}.in_proj_a", heads, shape.width, 1.0),
        linear(f"{mixer}.in_proj_b", heads, shape.width, 1.0),
        Tensor(f"{mixer}.conv1d.weight", (channels, 1, 4), 0.5),
        Tensor(f"{mixer}.A_log", (heads,), 0.2, log_rates, fine_dtype),
        Tensor(f"{mixer}.dt_bias", (heads,), 0.5),
        norm(f"{mixer}.norm", DELTA_HEAD, 1.0, fine_dtype),
        linear(f"{mixer}.out_proj", shape.width, values, out_gain),
    ]


def language_tensors(shape: Shape, fine_dtype: str) -> list[Tensor]:
    """`fine_dtype` is that of the two DeltaNet vectors which Qwen3.5 keeps in F32."""
    embedding = linear(f"{LANGUAGE}embed_tokens", shape.vocabulary, shape.width, LOGIT_DEVIATION)
    # All layers together add the same variance at any depth, which keeps a deep network from amplifying rounding.
    out_gain = 2.0 * embedding.deviation / shape.layers**0.5
    tensors = [embedding]
    for index in range(shape.layers):
        layer = f"{LANGUAGE}layers.{index}"
        tensors.append(norm(f"{layer}.input_layernorm", shape.width))
        if has_attention(index):
            tensors += attention_tensors(f"{layer}.self_attn", shape, out_gain)
        else:
            tensors += delta_tensors(f"{layer}.linear_attn", shape, out_gain, fine_dtype)
        tensors += [
            norm(f"{layer}.post_attention_layernorm", shape.width),
            linear(f"{layer}.mlp.gate_proj", shape.mlp_width, shape.width, 1.0),
            linear(f"{layer}.mlp.up_proj", shape.mlp_width, shape.width, 1.0),
            linear(f"{layer}.mlp.down_proj", shape.width, shape.mlp_width, 0.6 * out_gain),
        ]
    tensors.append(norm(f"{LANGUAGE}norm", shape.width))
    return tensors if shape.tied else [*tensors, replace(embedding, name="lm_head.weight")]


def vision_encoder_tensors(shape: Shape, vision: VisionShape) -> list[Tensor]:
    """Its features are as large as the embedding's rows."""
    return vision_tensors(vision, shape.width, LOGIT_DEVIATION / shape.width**0.5)


def write_whole(size: str, folder: Path, recipe: Recipe, is_qwen38: bool = False) -> list[Tensor]:
    """A checkpoint as Qwen publishes it. Returns the tensors of the language model and the vision encoder."""
    shape, vocabulary = write_vocabulary(folder, size, recipe)
    vision = vision_shape_of(size, recipe)
    config = whole_config(shape, vision, vocabulary)
    if is_qwen38:
        config["text_config"]["output_gate_type"] = "swish"
    write_json(folder / "config.json", config)
    write_preprocessing(folder)
    tensors = language_tensors(shape, "BF16" if is_qwen38 else "F32") + vision_encoder_tensors(shape, vision)
    predictor = [norm(f"mtp.{name}", shape.width) for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")]
    write_shards(folder, tensors + predictor, shape.shards, recipe.seed, "model" if is_qwen38 else "model.safetensors")
    return tensors


def write(size: str, folder: Path, recipe: Recipe) -> None:
    write_whole(size, folder, recipe)

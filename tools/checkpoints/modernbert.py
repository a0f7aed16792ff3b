"""The ModernBERT encoder, which other families share, and the zero-shot masked language model."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from .recipe import Json, Recipe, Tensors, read_json, write_json
from .vocabulary import BYTE_LEVEL, Pipeline, Vocabulary, embedding_rows, write_tokenizer


@dataclass(frozen=True)
class Shape:
    width: int
    mlp_width: int
    layers: int
    vocabulary: int
    local_theta: float = 10000.0


BASE = Shape(width=768, mlp_width=1152, layers=22, vocabulary=50368)
LARGE = Shape(width=1024, mlp_width=2624, layers=28, vocabulary=50368)
MULTILINGUAL_BASE = Shape(width=768, mlp_width=1152, layers=22, vocabulary=256000, local_theta=160000)

# Queries and keys of this deviation make attention pick a few tokens, so that tokens do not blur into their mean.
ATTENTION_GAIN = 1.4


def make_config(shape: Shape, vocabulary: Vocabulary) -> Json:
    """In the spelling of Transformers 4."""
    return {
        "architectures": ["ModernBertForMaskedLM"],
        "attention_bias": False,
        "attention_dropout": 0.0,
        "bos_token_id": vocabulary.ids["cls"],
        "classifier_activation": "gelu",
        "classifier_bias": False,
        "classifier_pooling": "mean",
        "cls_token_id": vocabulary.ids["cls"],
        "decoder_bias": True,
        "eos_token_id": vocabulary.ids["sep"],
        "global_attn_every_n_layers": 3,
        "global_rope_theta": 160000.0,
        "hidden_activation": "gelu",
        "hidden_size": shape.width,
        "intermediate_size": shape.mlp_width,
        "layer_norm_eps": 1e-05,
        "local_attention": 128,
        "local_rope_theta": shape.local_theta,
        "max_position_embeddings": 8192,
        "mlp_bias": False,
        "model_type": "modernbert",
        "norm_bias": False,
        "norm_eps": 1e-05,
        "num_attention_heads": shape.width // 64,
        "num_hidden_layers": shape.layers,
        "pad_token_id": vocabulary.ids["pad"],
        "position_embedding_type": "absolute",
        "sep_token_id": vocabulary.ids["sep"],
        "tie_word_embeddings": True,
        "torch_dtype": "float32",
        "vocab_size": shape.vocabulary,
    }


def in_new_spelling(config: Json) -> Json:
    """The same config as Transformers 5 saves it."""
    if "rope_parameters" in config:
        return config
    config = dict(config)
    config["dtype"] = config.pop("torch_dtype", "float32")
    config["layer_types"] = [
        "sliding_attention" if layer % config["global_attn_every_n_layers"] else "full_attention"
        for layer in range(config["num_hidden_layers"])
    ]
    config["rope_parameters"] = {
        "full_attention": {"rope_theta": config.pop("global_rope_theta"), "rope_type": "default"},
        "sliding_attention": {"rope_theta": config.pop("local_rope_theta"), "rope_type": "default"},
    }
    return dict(sorted(config.items()))


def add_random_encoder(tensors: Tensors, prefix: str, shape: Shape) -> None:
    width = shape.width
    # All layers together add the same variance at any depth, which keeps a deep network from amplifying rounding.
    branch_gain = 2.0 / shape.layers**0.5
    tensors.normal(f"{prefix}embeddings.tok_embeddings.weight", (shape.vocabulary, width), 0.1)
    tensors.norm(f"{prefix}embeddings.norm", width)
    for index in range(shape.layers):
        layer = f"{prefix}layers.{index}"
        if index > 0:
            tensors.norm(f"{layer}.attn_norm", width)
        tensors.linear(f"{layer}.attn.Wqkv", 3 * width, width, ATTENTION_GAIN)
        tensors.linear(f"{layer}.attn.Wo", width, width, 0.6 * branch_gain)
        tensors.norm(f"{layer}.mlp_norm", width)
        tensors.linear(f"{layer}.mlp.Wi", 2 * shape.mlp_width, width, 1.0)
        tensors.linear(f"{layer}.mlp.Wo", width, shape.mlp_width, 0.6 * branch_gain)
    tensors.norm(f"{prefix}final_norm", width)


def plant_outliers(tensors: Tensors, prefix: str, shape: Shape, vocabulary: Vocabulary) -> None:
    """Gives the encoder the outliers of the real ModernBERT-base, measured with Transformers on 32 tokens.

    There every token has a residual channel about 50 times its median one. In a separator or a full stop, one MLP
    activation of a middle layer reaches 6,850 (the median is 0.09), and one residual channel then grows to 36,600 (the
    median is 3). The norms' weights damp those channels.
    """
    steady, trigger, massive, neuron = 67, 101, 123, 60
    activation, residual = 6850.0, 36600.0
    peak = shape.width**0.5  # what a norm makes of a channel that dwarfs the rest

    embedding = tensors[f"{prefix}embeddings.tok_embeddings.weight"]
    embedding[:, steady] = 0.1
    embedding[:, trigger] = 0
    embedding[vocabulary.ids["sep"], trigger] = 0.1 * peak
    for name, weight in tensors.items():
        if name.endswith("_norm.weight"):
            weight *= 1.4  # makes up for the steady channel's share of the variance
            weight[[steady, trigger, massive]] = 0.15
    tensors[f"{prefix}embeddings.norm.weight"][[steady, trigger]] = 1.25 * peak, 8.0
    # The first layer has no norm of its own to damp them.
    tensors[f"{prefix}layers.0.attn.Wqkv.weight"][:, [steady, trigger]] *= 0.02

    mlp = f"{prefix}layers.{shape.layers // 2}.mlp"
    for row in (neuron, shape.mlp_width + neuron):
        tensors[f"{mlp}.Wi.weight"][row] = 0
        tensors[f"{mlp}.Wi.weight"][row, trigger] = activation**0.5 / (0.15 * peak)
    tensors[f"{mlp}.Wo.weight"][massive, neuron] = residual / activation
    for index in range(shape.layers):
        for output in ("attn.Wo", "mlp.Wo"):
            tensors[f"{prefix}layers.{index}.{output}.weight"][trigger] = 0


def add_encoder(
    tensors: Tensors, prefix: str, shape: Shape, pipeline: Pipeline, tokenizer_folder: Path, recipe: Recipe
) -> Json:
    """Adds the encoder's tensors, writes its tokenizer, and returns its config."""
    if recipe.encoder:
        write_tokenizer(tokenizer_folder, pipeline, recipe.encoder / "tokenizer.json")
        for name, values in load_file(recipe.encoder / "model.safetensors").items():
            if name.startswith("model."):
                tensors[prefix + name.removeprefix("model.")] = values.astype(tensors.dtype, copy=False)
        return read_json(recipe.encoder / "config.json")

    vocabulary = write_tokenizer(tokenizer_folder, pipeline, recipe.tokenizer)
    if not recipe.real_size:
        shape = replace(shape, width=128, mlp_width=192, layers=4, vocabulary=0)
    shape = replace(shape, vocabulary=max(shape.vocabulary, embedding_rows(vocabulary.size)))
    add_random_encoder(tensors, prefix, shape)
    if recipe.outliers:
        plant_outliers(tensors, prefix, shape, vocabulary)
    return make_config(shape, vocabulary)


def write(folder: Path, recipe: Recipe) -> None:
    tensors = Tensors(recipe.seed, np.float32)
    config = add_encoder(tensors, "model.", BASE, BYTE_LEVEL, folder, recipe)
    width = config["hidden_size"]
    tensors.linear("head.dense", width, width, 1.0)
    tensors.norm("head.norm", width)
    tensors["head.norm.weight"] *= 24 / width**0.5  # the same spread of logits at any width
    tensors.normal("decoder.bias", (config["vocab_size"],), 1.0)
    write_json(folder / "config.json", config)
    tensors.save(folder / "model.safetensors", {"format": "pt"})

"""LFM2.5-350M: short convolutions and attention, with a tokenizer trained on the spot."""

from pathlib import Path

from .dense_vocabulary import LLAMA3_PATTERN as PATTERN
from .qwen35 import LOGIT_DEVIATION, norm
from .recipe import Json, Recipe, read_json, write_json
from .streaming import Tensor, linear, write_files
from .vocabulary import added_token, assemble, embedding_rows, split_bytes, train_on_split_bytes

HEAD = 64
SPECIAL = ["<|pad|>", "<|startoftext|>", "<|endoftext|>", "<|im_start|>", "<|im_end|>"]


def train_tokenizer() -> Json:
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
    tokens, merges = train_on_split_bytes(PATTERN, ["system", "user", "assistant", '"\n'])
    pipeline = {
        "normalizer": None,
        "pre_tokenizer": split_bytes(PATTERN, byte_level),
        "post_processor": None,
        "decoder": byte_level,
    }
    added = [added_token(index, text, True, False) for index, text in enumerate(SPECIAL)]
    return assemble(pipeline, SPECIAL + tokens, merges, added, fallback=False)


def layer_tensors(layer: str, has_attention: bool, width: int, mlp_width: int, out_gain: float) -> list[Tensor]:
    if has_attention:
        mixer = [
            linear(f"{layer}.self_attn.q_proj", width, width, 1.0),
            *(linear(f"{layer}.self_attn.{name}_proj", width // 2, width, 1.0) for name in "kv"),
            *(norm(f"{layer}.self_attn.{name}_layernorm", HEAD, 1.4) for name in "qk"),
            linear(f"{layer}.self_attn.out_proj", width, width, 2 * out_gain),
        ]
    else:
        mixer = [
            linear(f"{layer}.conv.in_proj", 3 * width, width, 1.0),
            Tensor(f"{layer}.conv.conv.weight", (width, 1, 3), 0.5),
            linear(f"{layer}.conv.out_proj", width, width, 0.6 * out_gain),
        ]
    return [
        *mixer,
        *(norm(f"{layer}.{name}", width, 1.0) for name in ("operator_norm", "ffn_norm")),
        *(linear(f"{layer}.feed_forward.{name}", mlp_width, width, 1.0) for name in ("w1", "w3")),
        linear(f"{layer}.feed_forward.w2", width, mlp_width, 0.6 * out_gain),
    ]


def write(folder: Path, recipe: Recipe) -> None:
    recipe.refuse_encoder_options()
    tokenizer = read_json(recipe.tokenizer) if recipe.tokenizer else train_tokenizer()
    write_json(folder / "tokenizer.json", tokenizer)
    # The config's MLP width is scaled by 2/3 and rounded up to a multiple of 256.
    width, stated_mlp_width, mlp_width, layers = (1024, 6656, 4608, 16) if recipe.real_size else (256, 700, 512, 6)
    vocabulary = max(65536 * recipe.real_size, embedding_rows(len(tokenizer["model"]["vocab"])))
    kinds = ["full_attention" if index in (2, 5, 8, 10, 12, 14) else "conv" for index in range(layers)]
    config = {
        "architectures": ["Lfm2ForCausalLM"],
        "model_type": "lfm2",
        "block_auto_adjust_ff_dim": True,
        "block_ffn_dim_multiplier": 1.0,
        "block_multiple_of": 256,
        "conv_L_cache": 3,
        "conv_bias": False,
        "dtype": "bfloat16",
        "hidden_size": width,
        "intermediate_size": stated_mlp_width,
        "layer_types": kinds,
        "max_position_embeddings": 128000,
        "norm_eps": 1e-05,
        "num_attention_heads": width // HEAD,
        "num_hidden_layers": layers,
        "num_key_value_heads": width // HEAD // 2,
        "rope_parameters": {"rope_theta": 1000000.0, "rope_type": "default"},
        "tie_word_embeddings": True,
        "vocab_size": vocabulary,
    }
    write_json(folder / "config.json", config)
    embedding = linear("model.embed_tokens", vocabulary, width, LOGIT_DEVIATION / 2)
    tensors = [embedding, norm("model.embedding_norm", width, 1.0)]
    for index, kind in enumerate(kinds):
        tensors += layer_tensors(
            f"model.layers.{index}", kind != "conv", width, mlp_width, 2 * embedding.deviation / layers**0.5
        )
    write_files({folder / "model.safetensors": tensors}, recipe.seed)

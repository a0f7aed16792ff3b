"""The forms of a Qwen3.5 checkpoint that load, and how the others are refused."""

import json
import shutil

import numpy as np
import pytest
from family_tools import edited, first_plan
from harness import run
from qwen_files import LANGUAGE, REQUEST, WEIGHTS, answer, change_tensors, load, refusal, rename_tensors, save_shards
from safetensors.numpy import save_file

EMBEDDING = f"{LANGUAGE}embed_tokens.weight"
DELTA = f"{LANGUAGE}layers.1.linear_attn"
ATTENTION = f"{LANGUAGE}layers.3.self_attn"


@pytest.fixture
def flat(checkpoint, tmp_path):
    """One file, a config with no text_config, and a tied output matrix."""
    return shutil.copytree(checkpoint("decider-0.8b"), tmp_path / "flat")


@pytest.fixture(scope="module")
def flat_answer(checkpoint):
    return answer(checkpoint("decider-0.8b"))


@pytest.mark.parametrize("prefix", ["model.", "language_model.", ""])
def test_every_prefix_gives_the_same_answer(flat, flat_answer, prefix):
    rename_tensors(flat / WEIGHTS, LANGUAGE, prefix)
    assert answer(flat) == flat_answer


def test_shards_and_a_nested_config_give_the_same_answer(flat, flat_answer):
    unread = {name: np.full(3, np.nan, np.float32) for name in ("mtp.norm.weight", "model.visual.merger.norm.bias")}
    save_shards(flat, load(flat / WEIGHTS) | unread, lambda name: len(name) % 3)
    text_config = json.loads((flat / "config.json").read_text())
    nested = {"model_type": "qwen3_5", "tie_word_embeddings": text_config.pop("tie_word_embeddings")}
    del text_config["layer_types"]
    (flat / "config.json").write_text(json.dumps(nested | {"text_config": text_config}))
    assert answer(flat) == flat_answer


def test_an_untied_output_matrix_is_read_only_at_the_labels(flat, flat_answer, tmp_path):
    untied = edited(flat, tmp_path / "untied", {"config.json": {"tie_word_embeddings": False}})
    assert "tensor lm_head.weight is missing" in refusal(untied)
    tensors = load(flat / WEIGHTS)
    output = tensors["lm_head.weight"] = tensors[EMBEDDING].copy()
    output[-1] = np.nan
    save_file(tensors, untied / WEIGHTS)
    assert answer(untied) == flat_answer

    first, second, _ = first_plan(untied, REQUEST)[0]["picks"]
    output[[first, second]] = output[[second, first]]
    for folder in untied, flat:  # the file wins over a config that calls it tied
        save_file(tensors, folder / WEIGHTS)
        assert answer(folder)[0] == pytest.approx([flat_answer[0][i] for i in (1, 0, 2)], abs=1e-6)

    output[first, 0] = np.inf
    save_file(tensors, untied / WEIGHTS)
    assert "tensor lm_head.weight holds NaN or infinity" in refusal(untied, "ask")


def rope(**members):
    return {"rope_parameters": {"rope_type": "default", **members}}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"model_type": "qwen3_next"}, 'model_type is "qwen3_next", which onepass cannot run'),
        ({"model_type": "qwen3_5_moe_text", "num_experts": 256}, "num_experts is 256, but onepass cannot run a mixt"),
        ({"text_config": {"attention_bias": True}}, "text_config.attention_bias is true, which onepass cannot run"),
        ({"text_config": 3}, "text_config is 3, but must be an object"),
        ({"quantization_config": {"bits": 4}}, "but onepass reads only BF16, F16 and F32 weights"),
        ({"hidden_act": "gelu"}, 'hidden_act is "gelu", which onepass cannot run'),
        ({"is_causal": False}, "is_causal is false, which onepass cannot run"),
        ({"linear_conv_kernel_dim": 3}, "linear_conv_kernel_dim is 3, which onepass cannot run (supported: 4)"),
        ({"linear_value_head_dim": 64}, "linear_value_head_dim is 64, but onepass needs it to equal"),
        ({"linear_num_key_heads": 3}, "linear_num_key_heads is 3, but must divide the 4 heads"),
        ({"num_key_value_heads": 0}, "num_key_value_heads is 0, but must be a whole number from 1"),
        ({"num_hidden_layers": 10**6}, "num_hidden_layers is 1000000, but must be a whole number from 1 to 256"),
        ({"layer_types": ["sliding_attention"] * 4}, 'cannot run item 0, "sliding_attention"'),
        ({"layer_types": ["full_attention"]}, "but must list a kind for each of the 4 layers"),
        (rope(rope_type="yarn"), 'rope_parameters.rope_type is "yarn", which onepass cannot run'),
        ({"rope_scaling": {"type": "linear"}}, 'rope_scaling.type is "linear", which onepass cannot run'),
        (rope(mrope_section=[16, 16]), "mrope_section is [16,16], but must be three whole numbers"),
        (rope(mrope_section=[16, -1, 1]), "but must be three whole numbers"),
        (rope(mrope_interleaved=False), "mrope_interleaved is false, which onepass cannot run"),
        (rope(partial_rotary_factor=2), "partial_rotary_factor is 2, but must leave an even number"),
        (rope(partial_rotary_factor=0.1), "partial_rotary_factor is 0.1, but must leave an even number"),
        (rope(rope_theta=0), "rope_theta is 0, but must be a number above 0"),
        ({"head_dim": 1000}, "head_dim and partial_rotary_factor give a shape that cpu"),
        ({"hidden_size": 256}, f"tensor {EMBEDDING} has shape ["),
        ({"num_attention_heads": 8}, "q_proj.weight has shape [2048, 128], but the config needs [4096, 128]"),
        ({"num_hidden_layers": 3, "layer_types": ...}, f"tensor {LANGUAGE}layers.3.input_layernorm.weight has no pl"),
        ({"full_attention_interval": 2, "layer_types": ...}, "layers.1.self_attn.q_proj.weight is missing"),
    ],
)
def test_a_config_that_does_not_fit(checkpoint, tmp_path, members, message):
    assert message in refusal(edited(checkpoint("decider-0.8b"), tmp_path / "edited", {"config.json": members}))


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        (EMBEDDING, None, "is missing"),
        (f"{DELTA}.dt_bias", None, "is missing"),
        (
            f"{DELTA}.conv1d.weight",
            np.ones((1024, 4), np.float32),
            "has shape [1024, 4], but the config needs [1024, 1, 4]",
        ),
        (f"{DELTA}.A_log", np.ones(4, np.float64), "has a type other than"),
        (f"{DELTA}.conv1d.bias", np.ones(1024, np.float32), "has no place"),
        (f"{ATTENTION}.q_proj.bias", np.ones(2048, np.float32), "has no place"),
    ],
)
def test_a_mismatched_tensor(flat, name, values, message):
    change_tensors(
        flat / WEIGHTS, lambda tensors: tensors.pop(name) if values is None else tensors.update({name: values})
    )
    assert f"{WEIGHTS}: tensor {name} {message}" in refusal(flat)


@pytest.mark.parametrize(
    "name",
    [
        EMBEDDING,  # large enough to be scanned in pieces
        f"{LANGUAGE}layers.0.input_layernorm.weight",
        *(f"{DELTA}.{name}" for name in ("in_proj_b.weight", "conv1d.weight", "A_log", "dt_bias", "norm.weight")),
        *(f"{ATTENTION}.{name}.weight" for name in ("q_norm", "k_norm")),
    ],
)
def test_a_weight_that_is_not_finite(flat, name):
    change_tensors(flat / WEIGHTS, lambda tensors: tensors[name].put(-1, np.nan))
    assert f"tensor {name} holds NaN or infinity" in refusal(flat, "ask")


@pytest.mark.reference
@pytest.mark.parametrize("tokenizer_class", ["Qwen2Tokenizer", "Qwen3_5Tokenizer"])
@pytest.mark.parametrize("name", ["qwen3.5-0.8b", "decider-0.8b"])
def test_the_tokenizer_class_wins_over_the_file_of_a_tuned_model_only(checkpoint, tmp_path, name, tokenizer_class):
    from references.control_tokens import tokenizer_as_trained
    from transformers import AutoTokenizer

    folder = edited(checkpoint(name), tmp_path / name, {"tokenizer_config.json": {"tokenizer_class": tokenizer_class}})
    sample = "मेरा पैसा वापस करें e\u0301 <tts_pad><think>it's 12<|audio_pad|>\n\n"
    ids = json.loads(run("tokenize", folder, input=json.dumps(sample)).stdout)
    load = AutoTokenizer.from_pretrained if name.startswith("qwen") else tokenizer_as_trained
    assert ids == load(folder).encode(sample)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tokens: {"x": {"content": "<a>"}}, '"x" is not an id'),
        (lambda tokens: {"9" * 30: {"content": "<a>"}}, "is not an id"),
        (lambda tokens: {min(tokens): {"content": "<a>"}}, "is another one in tokenizer_config.json"),
        (lambda tokens: {"99999": 3}, "content must be a string"),
        (lambda tokens: [], "added_tokens_decoder"),
    ],
)
def test_added_tokens_that_do_not_fit(checkpoint, tmp_path, change, message):
    source = checkpoint("qwen3.5-0.8b")
    tokens = json.loads((source / "tokenizer_config.json").read_text())["added_tokens_decoder"]
    changes = {"tokenizer_config.json": {"added_tokens_decoder": change(tokens)}}
    assert message in refusal(edited(source, tmp_path / "edited", changes))

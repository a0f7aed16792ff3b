"""Llama, Qwen2, Qwen3 and Gemma on random weights: against Transformers, through the cache, and on a GPU."""

import dataclasses
import functools
import json
import shutil

import pytest
from checkpoints import dense
from checkpoints.recipe import Recipe
from comparisons import (
    EXACT,
    PRECISIONS,
    assert_agrees,
    assert_decisive,
    assert_same_bytes,
    assert_same_prompts,
    difference_from,
    use_one_torch_thread,
)
from family_tools import edited, first_plans, one_question, prompts_of, queues, text
from harness import EMULATED, TORCH_GPU, serve
from image_tools import QUESTIONS
from qwen_files import WEIGHTS, answer, change_tensors, refusal
from references.samples import largest_difference

# The first state is several windows long, and the second has what the tokenizers' classes treat differently.
REQUESTS = [
    {"state": text(260), "questions": QUESTIONS},
    one_question(" Pay  12345 for\n\n  cafe\u0301 \u8bf7 <s> <bos> <|im_end|> it's", criteria=queues(5)),
]


def pipeline_of(folder):
    from references.pipeline import PipelineReference

    use_one_torch_thread()
    return PipelineReference(folder)


def assert_equals_pipeline(folder):
    reference = pipeline_of(folder)
    assert_same_prompts(reference, folder, REQUESTS)
    assert_agrees(reference, folder, REQUESTS)


@pytest.mark.reference
@pytest.mark.parametrize("name", dense.MODELS)
def test_every_layout_equals_the_pipeline(checkpoint, name):
    assert_equals_pipeline(checkpoint(name))


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
VARIANTS = {
    "Llama with biases and linear RoPE": (
        "tinyllama-1.1b",
        {"attention_bias": True, "mlp_bias": True, "rope_scaling": {"type": "linear", "factor": 3.0}},
    ),
    "Qwen3 with a window and YaRN": (
        "qwen3-0.6b",
        {"use_sliding_window": True, "sliding_window": 40, "max_window_layers": 1, "rope_scaling": YARN},
    ),
    "Gemma 3 with a soft cap": ("gemma-3-1b", {"final_logit_softcapping": 2.0}),
}


@pytest.mark.reference
@pytest.mark.parametrize("variant", VARIANTS)
def test_other_settings_equal_the_pipeline(variant, tmp_path):
    name, settings = VARIANTS[variant]
    model = dense.MODELS[name]
    dense.write(dataclasses.replace(model, small_config=model.small_config | settings), tmp_path, Recipe())
    assert_equals_pipeline(tmp_path)


@pytest.mark.reference
def test_the_unified_gemma_4_equals_the_pipeline(checkpoint, tmp_path):
    folder = checkpoint("gemma-4-31b")
    text_config = json.loads((folder / "config.json").read_text())["text_config"]
    config = {
        "architectures": ["Gemma4UnifiedForConditionalGeneration"],
        "model_type": "gemma4_unified",
        "text_config": text_config | {"model_type": "gemma4_unified_text"},
        "vision_config": ...,
    }
    assert_equals_pipeline(edited(folder, tmp_path / "unified", {"config.json": config}))


@pytest.mark.reference
@pytest.mark.parametrize("name", ["llama-3.2-3b", "qwen2.5-0.5b", "gemma-3-4b", "gemma-4-e2b", "gemma-4-31b"])
def test_a_checkpoint_that_transformers_saved_again_gives_the_same_answer(checkpoint, name, tmp_path):
    """Transformers respells the settings of RoPE and of Gemma 4's full layers, and drops the unused tensors."""
    from transformers import AutoModelForCausalLM

    saved = shutil.copytree(checkpoint(name), tmp_path / "saved")
    AutoModelForCausalLM.from_pretrained(checkpoint(name)).save_pretrained(saved)
    assert answer(saved) == answer(checkpoint(name))


@pytest.mark.reference
@pytest.mark.parametrize("name", ["qwen2.5-0.5b", "gemma-4-e2b"])
def test_an_adapter_on_every_matrix_equals_the_pipeline_merged_or_not(checkpoint, name, tmp_path):
    import peft
    import torch
    from transformers import AutoModelForCausalLM

    folder = shutil.copytree(checkpoint(name), tmp_path / "tuned")
    torch.manual_seed(0)
    modules = r"model\.(language_model\.)?(layers\..*(_proj|_gate|_projection)|per_layer_model_projection)"
    config = peft.LoraConfig(r=4, lora_alpha=0.2, target_modules=modules, init_lora_weights=False)
    peft.get_peft_model(AutoModelForCausalLM.from_pretrained(folder), config).save_pretrained(folder / "adapter")
    (folder / "decision.json").write_text(json.dumps({"adapter": "adapter"}))
    modes = {mode: ([*EXACT, "--lora", mode], PRECISIONS["f32"][1]) for mode in ("merged", "unmerged")}
    assert_agrees(pipeline_of(folder), folder, REQUESTS[1:], modes)
    assert largest_difference(answer(folder), answer(checkpoint(name))) > 0.005


def growing_requests():
    """States that share starts which end inside, at and far past the windows and the KV blocks."""
    words = text(150 if EMULATED else 900).split()
    counts = [len(words) // 15, len(words) * 2 // 3, len(words) * 2 // 3 + 37, len(words)]
    return [{"state": " ".join(words[:count]), "questions": QUESTIONS} for count in counts]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ["qwen3-4b", "gemma-3-1b", "gemma-4-e2b"])
def test_the_cache_and_the_batch_change_no_byte(checkpoint, name, device):
    assert_same_bytes(checkpoint(name), growing_requests(), device)


def test_a_state_longer_than_the_window_is_reused_and_shared_layers_cache_nothing(checkpoint):
    state = text(700)
    with serve(checkpoint("gemma-4-e4b"), "--device", "cpu") as server:
        server.ask(one_question(state, criteria=["order", "card"]))
        used = server.cache_stats()["used_bytes"]
        server.ask(one_question(state, criteria=["late", "money"], instructions="Why?"))
        assert server.cache_stats()["reused_tokens"] >= 700 - 64  # the snapshot may lie just before its end
    # Three of the six layers have keys and values, in FP32: two heads of 256, of 256 and of 512.
    token_bytes = 2 * 2 * (256 + 256 + 512) * 4
    assert 640 * token_bytes <= used < 1000 * token_bytes


def in_text_config(folder, members):
    config = json.loads((folder / "config.json").read_text())
    return {"text_config": config["text_config"] | members} if "text_config" in config else members


@pytest.mark.parametrize(
    ("name", "members", "message"),
    [
        ("qwen3-0.6b", {"model_type": "qwen3_moe", "num_experts": 128}, '"qwen3_moe", a mixture of experts'),
        ("smollm2-135m", {"model_type": "mixtral", "num_local_experts": 8}, '"mixtral", a mixture of experts'),
        ("gemma-4-e2b", {"enable_moe_block": True, "num_experts": 128}, "128, but onepass cannot run a mixture of"),
        ("qwen3-0.6b", {"quantization_config": {"bits": 4}}, "but onepass reads only BF16, F16 and F32"),
        ("smollm2-135m", {"rope_scaling": {"rope_type": "longrope"}}, 'rope_type is "longrope", which onepass cannot'),
        ("smollm2-135m", {"rope_scaling": {"rope_type": "llama3"}}, "rope_scaling.factor is absent"),
        ("smollm2-135m", {"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5, which onepass cannot run"),
        ("smollm2-135m", {"hidden_act": "gelu"}, 'hidden_act is "gelu", which onepass cannot run'),
        ("smollm2-135m", {"attention_bias": True}, "q_proj.bias is missing"),
        ("qwen2.5-0.5b", {"model_type": "llama"}, "_proj.bias has no place in the network"),
        ("qwen3-0.6b", {"num_key_value_heads": 3}, "but must divide the 4 heads"),
        ("qwen3-0.6b", {"layer_types": ["sliding_attention"] * 3}, "since layer 0 has a window"),
        ("gemma-3-1b", {"use_bidirectional_attention": True}, "use_bidirectional_attention is true, which onepass"),
        ("gemma-3-1b", {"attn_logit_softcapping": 50}, "attn_logit_softcapping is 50, which onepass cannot run"),
        ("gemma-4-e2b", {"use_bidirectional_attention": "all"}, 'is "all", which onepass cannot run'),
        ("gemma-4-e2b", {"num_kv_shared_layers": 4}, "leaves no full_attention layer with keys of its own"),
        ("gemma-4-e2b", {"per_layer_config": {"2": {"head_dim": 512}}}, "alike for all layers of a type"),
        ("gemma-4-e2b", {"per_layer_config": {"9": {"head_dim": 512}}}, "may only set head_dim"),
    ],
)
def test_other_networks_are_refused_by_name(checkpoint, name, members, message, tmp_path):
    folder = checkpoint(name)
    assert message in refusal(edited(folder, tmp_path / "other", {"config.json": in_text_config(folder, members)}))


def test_a_dense_model_in_gguf_is_refused_by_name(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("qwen3-0.6b"), tmp_path / "gguf")
    (folder / WEIGHTS).unlink()
    (folder / "Qwen3-0.6B-Q8_0.gguf").write_text("GGUF")
    assert "its weights are GGUF (Qwen3-0.6B-Q8_0.gguf)" in refusal(folder)


def test_an_older_llamas_saved_frequencies_are_ignored(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("tinyllama-1.1b"), tmp_path / "older")
    extra = "model.layers.1.self_attn.rotary_emb.inv_freq"
    change_tensors(folder / WEIGHTS, lambda tensors: tensors.update({extra: tensors["model.norm.weight"][:32].copy()}))
    assert answer(folder) == answer(checkpoint("tinyllama-1.1b"))


@functools.cache
def choices_in_pytorch(folder, dtype):
    """From Transformers' logits on onepass's own ids, since a GPU machine's Transformers may lack the pipeline."""
    import torch
    from transformers import AutoModelForCausalLM

    lengths = [30] if EMULATED else [3, 40, 70, 130, 300, 700, 1500]
    requests = [one_question(text(count, count), criteria=queues(2 + count % 7)) for count in lengths]
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype)).to(TORCH_GPU)
    expected = []
    for ((ids, labels),) in map(prompts_of, first_plans(folder, requests)):
        with torch.inference_mode():
            logits = model(torch.tensor([ids], device=TORCH_GPU), logits_to_keep=1).logits[0, -1]
        expected.append(logits[labels].float().softmax(0).tolist())
    return requests, expected


@pytest.mark.gpu
@pytest.mark.parametrize("isa", ["best", "portable"])
@pytest.mark.parametrize("recipe", [*dense.MODELS, "qwen3-0.6b --real-size", "gemma-3-1b --real-size"])
def test_a_gpu_matches_pytorch(checkpoint, recipe, isa):
    folder = checkpoint(*recipe.split())
    requests, expected = choices_in_pytorch(folder, "float32")
    assert_decisive(expected)
    flags = ["--device", "cuda", "--max-len", "2048", "--cache-size", "64M", *([] if isa == "best" else ["--isa", isa])]
    difference = difference_from(expected, folder, requests, flags)
    print(f"{recipe}, {isa}: {len(expected)} questions, largest difference {difference:.2g}")
    if difference > 0.01:
        assert difference <= 2 * largest_difference(expected, choices_in_pytorch(folder, "bfloat16")[1])

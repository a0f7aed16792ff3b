"""The forms of a PEFT adapter that load, and how the others are refused."""

import json
import re
import shutil
from functools import partial

import numpy as np
import pytest
from comparisons import EXACT, use_one_torch_thread
from family_tools import edited, first_plan, one_question, text
from harness import run
from hub_user import hub_environment, read_folder
from mock_hub import MockHub
from qwen_files import LANGUAGE, REQUEST, answer, change_tensors, load, refusal, rename_tensors, save_shards
from references.samples import largest_difference, probabilities_of
from safetensors.numpy import save_file

ADAPTER = "text/adapter_model.safetensors"
ADAPTER_CONFIG = "text/adapter_config.json"
MODULE = "base_model.model.model.layers.2.mlp.up_proj"
DOWN, UP = f"{MODULE}.lora_A.weight", f"{MODULE}.lora_B.weight"


@pytest.fixture
def adapted(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("cua-s1-4b"), tmp_path / "adapted")


@pytest.fixture(scope="module")
def adapted_answer(checkpoint):
    return answer(checkpoint("cua-s1-4b"))


def test_pull_takes_the_adapter_and_only_the_shards_that_are_read(adapted, adapted_answer, tmp_path):
    base = adapted / "base"
    save_shards(base, load(*base.glob("*.safetensors")), lambda name: "text" if LANGUAGE in name else "other")
    adapter = edited(adapted, tmp_path / "published", {ADAPTER_CONFIG: {"base_model_name_or_path": "owner/base"}})
    shutil.rmtree(adapter / "base")
    shutil.rmtree(adapter / "multimodal")
    with MockHub() as hub:
        env = hub_environment(tmp_path / "home", hub.front.url)
        hub.publish("owner/base", read_folder(base))
        hub.publish("owner/adapter", read_folder(adapter))
        result = run("pull", "owner/adapter", env=env)
    assert result.returncode == 0, result.stderr
    assert {seen.name for seen in hub.storage.seen} == {ADAPTER, "model-text.safetensors"}
    offline = run("ask", "owner/adapter", "--device", "cpu", input=json.dumps(REQUEST), env=env)
    assert offline.returncode == 0, offline.stderr
    assert probabilities_of(json.loads(offline.stdout)) == adapted_answer


def test_inspect_shows_the_adapter_and_what_a_prefix_takes(checkpoint):
    shown = run("inspect", checkpoint("cua-s1-4b"), "--tensors", "--device", "cpu").stdout
    for line in [
        r"Base +/.*/base$",
        r"text_config.rope_parameters.rope_theta +10000000 +config.json",
        rf"lora_alpha +32 +{ADAPTER_CONFIG}",
        rf"{DOWN} +F32 +\[16, 128\]",
        r"Adapter +32, with ",
        r"Prefixes +[\d.]+ kB for the keys of each 64 tokens, and [\d.]+ MB for each snapshot",
    ]:
        assert re.search(f"^{line}", shown, re.MULTILINE), (line, shown)


@pytest.mark.parametrize("prefix", [f"base_model.model.{LANGUAGE}", "base_model.model.", "model."])
def test_every_adapter_prefix_gives_the_same_answer(adapted, adapted_answer, prefix):
    rename_tensors(adapted / ADAPTER, "base_model.model.model.", prefix)
    assert answer(adapted) == adapted_answer


def test_an_adapter_is_the_sum_that_it_stands_for(adapted):
    questions = {str(i): {"type": "choice", "instructions": text(5, i), "criteria": list("abcd")} for i in range(4)}
    exact_answer = partial(answer, adapted, *EXACT, request={"state": text(20), "questions": questions})
    unmerged = exact_answer()
    adapter = load(adapted / ADAPTER)
    save_file({DOWN: adapter[DOWN].astype(np.float16), UP: 0 * adapter[UP].astype(np.float16)}, adapted / ADAPTER)
    assert largest_difference(exact_answer(), unmerged) > 0.01
    weights = load(*adapted.glob("base/*.safetensors"))
    for name in adapter:
        if match := re.fullmatch(r"base_model\.model\.model\.(.*)\.lora_A\.weight", name):
            weights[f"{LANGUAGE}{match[1]}.weight"] += 2 * adapter[name.replace("lora_A", "lora_B")] @ adapter[name]
    save_shards(adapted / "base", weights, lambda name: 1)
    assert largest_difference(exact_answer(), unmerged) < 1e-4


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"peft_type": "IA3"}, 'peft_type is "IA3", which onepass cannot run (supported: "LORA")'),
        ({"use_dora": True}, "use_dora is true, but onepass merges only plain LoRA"),
        ({"modules_to_save": ["lm_head"]}, 'modules_to_save is ["lm_head"], but onepass merges only'),
        ({"bias": "all"}, 'bias is "all", but onepass merges only'),
        ({"fan_in_fan_out": True}, "fan_in_fan_out is true, but onepass merges only"),
        ({"alora_invocation_tokens": [1]}, "alora_invocation_tokens is [1], but onepass merges only"),
        ({"init_lora_weights": "pissa"}, 'init_lora_weights is "pissa", but onepass merges only'),
        ({"newer_config": {"a": 1}}, 'newer_config is {"a":1}, but onepass merges only'),
        ({"r": 0}, "r is 0, but must be a whole number from 1 to 1024"),
        ({"lora_alpha": 1e300}, "which is over the limit of"),
        ({"r": 8}, "lora_A.weight is not a matrix of rank 8"),
        ({"rank_pattern": {"layers.2.mlp.up_proj": 4}}, f"tensor {DOWN} is not a matrix of rank 4"),
        ({"rank_pattern": {"(": 4}}, '"(" is not a regular expression'),
        ({"alpha_pattern": {"q_proj": "8"}}, 'the value of "q_proj" must be a number above 0'),
        ({"alpha_pattern": {r"(.*.*)*\d\d\d": 8}}, "takes too long to match"),
    ],
)
def test_an_adapter_config_that_does_not_fit(checkpoint, tmp_path, members, message):
    shown = refusal(edited(checkpoint("cua-s1-4b"), tmp_path / "edited", {ADAPTER_CONFIG: members}))
    assert message in shown and ADAPTER_CONFIG in shown


def copy_to(module):
    return lambda tensors: tensors.update({name.replace(MODULE, module): tensors[name] for name in (DOWN, UP)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (copy_to(MODULE.replace(".2.", ".9.")), f"tensor {DOWN.replace('.2.', '.9.')} matches no weight"),
        (copy_to(MODULE.replace("model.layers", "model.language_model.layers")), f"tensor {DOWN} matches no weight"),
        (copy_to(MODULE.removeprefix("base_model.model.")), "adapt the same weight"),
        (lambda tensors: tensors.pop(UP), "layers.2.mlp.up_proj lacks its lora_B.weight"),
        (lambda tensors: tensors.clear(), "it holds 0 tensors"),
        (lambda tensors: tensors.update({UP: tensors[UP][:-1]}), f"tensor {UP} has shape [383, 16], but"),
        (
            lambda tensors: tensors.update({DOWN: tensors[DOWN][:, 1:].copy()}),
            f"tensor {DOWN} has shape [16, 127], but",
        ),
        (lambda tensors: tensors.update({UP: tensors[UP].astype(np.int8)}), f"tensor {UP} has a type other"),
        (lambda tensors: tensors.update({f"{MODULE}.lora_magnitude_vector": tensors[UP]}), "_vector is not a module's"),
        (lambda tensors: tensors[UP].put(5, np.inf), f"tensor {UP} holds NaN or infinity"),
        (lambda tensors: tensors[DOWN].put(5, np.nan), f"tensor {DOWN} holds NaN or infinity"),
        (
            lambda tensors: tensors.update({f"{MODULE}.base_layer.weight": np.ones((384, 128), np.float32)}),
            "base_layer.weight differs from",
        ),
    ],
)
def test_a_mismatched_adapter(adapted, change, message):
    change_tensors(adapted / ADAPTER, change)
    shown = refusal(adapted, "ask")
    assert message in shown and ADAPTER in shown


def make_unusual(base):
    """Attention first and DeltaNet last, with other numbers than any published model's."""
    swapped = {"layers.0.": "layers.3.", "layers.3.": "layers.0."}
    tensors = load(*base.glob("*.safetensors"))
    save_shards(base, {re.sub(r"layers\.[03]\.", lambda m: swapped[m[0]], k): v for k, v in tensors.items()}, len)
    config = json.loads((base / "config.json").read_text())
    config["text_config"]["layer_types"].reverse()
    config["text_config"]["rms_norm_eps"] = 0.003
    config["text_config"]["rope_parameters"] |= {"rope_theta": 5000, "partial_rotary_factor": 0.5}
    (base / "config.json").write_text(json.dumps(config))


@pytest.mark.reference
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore:The following alpha_pattern")
def test_an_unusual_network_under_an_adapter_that_peft_saved(adapted):
    import peft
    import torch
    from transformers import AutoModelForCausalLM

    use_one_torch_thread()
    torch.manual_seed(0)
    make_unusual(adapted / "base")
    shutil.rmtree(adapted / "multimodal")  # it was made for the usual network
    config = peft.LoraConfig(
        r=4,
        lora_alpha=0.5,
        use_rslora=True,
        rank_pattern={r"layers\.[12]\.mlp\..*": 7, "in_proj_a": 2, "^model.layers.0.self_attn.k_proj": 1},
        alpha_pattern={"lm_head": 3, "proj": 100, "in_proj_[ab]": 2},
        target_modules=r".*(proj|proj_\w+|lm_head)",
        init_lora_weights=False,
    )
    model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(adapted / "base", dtype=torch.float32), config)
    model.eval().save_pretrained(adapted / "text")
    assert "base_model.model.lm_head.base_layer.weight" in load(adapted / ADAPTER)
    for length in 1, 300:
        request = one_question(text(length), criteria=["order", "card", "late", "refund"])
        [row] = first_plan(adapted, request)
        with torch.no_grad():
            expected = model(input_ids=torch.tensor([row["ids"]])).logits[0, row["reads"][0], row["picks"]].softmax(0)
        assert expected.max() - expected.min() > 0.15
        assert largest_difference(answer(adapted, *EXACT, request=request), [expected.tolist()]) < 1e-4

"""What `inspect` shows of a checkpoint, and how a cut, corrupt or mismatched one is refused."""

import json
import re
import shutil

import numpy as np
import pytest
from family_tools import edited, one_question
from harness import run
from safetensors.numpy import load_file, save_file

REQUEST = json.dumps(one_question("the order is late", criteria=["order", "card"]))
WEIGHTS = "model.safetensors"
CONFIG = "encoder/config.json"
TENSOR = "encoder.layers.2.mlp.Wo.weight"


def answer(folder):
    result = run("ask", folder, "--device", "cpu", input=REQUEST)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["answers"]


def refusal(folder, commands=("ask", "inspect")):
    results = [run(command, folder, "--device", "cpu", input=REQUEST) for command in commands]
    assert {result.returncode for result in results} == {1}
    messages = {result.stderr.splitlines()[-1] for result in results}
    assert len(messages) == 1
    return messages.pop()


@pytest.fixture
def folder(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("laya"), tmp_path / "laya")


def change_tensors(folder, change):
    tensors = load_file(folder / WEIGHTS)
    change(tensors)
    save_file(tensors, folder / WEIGHTS)


def test_inspect_shows_each_value_with_its_origin(checkpoint, tmp_path):
    folder = edited(checkpoint("laya"), tmp_path / "laya", {CONFIG: {"norm_eps": ...}})
    shown = run("inspect", folder, "--tensors", "--max-len", "700", "--device", "cpu").stdout
    for line in [
        r"Profile +laya",
        r"hidden_size +128 +encoder/config.json",
        r"norm_eps +1e-05 +default",
        r"rope_parameters.sliding_attention.rope_theta +10000 +encoder/config.json",
        r"max_len +700 +--max-len",
        rf"{TENSOR} +F16 +\[128, \d+\]",
        rf"Tensors +{len(load_file(folder / WEIGHTS))}, with ",
        r"Memory +[\d.]+ MB for the \d+ tensors that are read",
    ]:
        assert re.search(f"^{line}", shown, re.MULTILINE), (line, shown)


def test_shards_give_the_same_answer(folder):
    whole = answer(folder)
    tensors = load_file(folder / WEIGHTS)
    (folder / WEIGHTS).unlink()
    shards = {name: f"part-{index % 3}.safetensors" for index, name in enumerate(tensors)}
    for shard in set(shards.values()):
        save_file({name: value for name, value in tensors.items() if shards[name] == shard}, folder / shard)
    (folder / f"{WEIGHTS}.index.json").write_text(json.dumps({"weight_map": shards}))
    assert answer(folder) == whole


def test_a_cut_file(folder):
    data = (folder / WEIGHTS).read_bytes()
    (folder / WEIGHTS).write_bytes(data[: len(data) // 2])
    assert re.search(rf"{WEIGHTS}.*tensor \"?(encoder|head|scorer|act_head|type_emb)\.", refusal(folder))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors.pop(TENSOR), f"tensor {TENSOR} is missing"),
        (lambda tensors: tensors.update({TENSOR: tensors[TENSOR].T.copy()}), f"tensor {TENSOR} has shape ["),
        (lambda tensors: tensors.update({TENSOR: tensors[TENSOR].ravel()}), f"tensor {TENSOR} has shape ["),
        (
            lambda tensors: tensors.update({TENSOR: tensors[TENSOR].astype(np.int8)}),
            f"tensor {TENSOR} has a type other",
        ),
        (lambda tensors: tensors.update({"encoder.more": np.ones(3, np.float16)}), "tensor encoder.more has no place"),
    ],
    ids=["missing", "transposed", "flat", "int8", "stray"],
)
def test_a_mismatched_tensor(folder, change, message):
    change_tensors(folder, change)
    assert f"{WEIGHTS}: {message}" in refusal(folder)


@pytest.mark.parametrize("name", [TENSOR, "encoder.final_norm.weight", "scorer.3.bias"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_weight_that_is_not_finite(folder, name, value):
    change_tensors(folder, lambda tensors: tensors[name].put(-1, value))
    assert f"{WEIGHTS}: tensor {name} holds NaN or infinity" in refusal(folder, ["ask"])


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"num_hidden_layers": 2, "layer_types": ...}, "tensor encoder.layers.2.attn.Wo.weight has no place"),
        ({"num_hidden_layers": 9, "layer_types": ...}, "attn.Wqkv.weight is missing"),
        ({"intermediate_size": 100}, "mlp.Wi.weight has shape"),
        ({"attention_bias": True}, "tensor encoder.layers.0.attn.Wqkv.bias is missing"),
        ({"num_attention_heads": 16}, "give a width of 128 in heads of 8, which cpu"),
        ({"num_attention_heads": 3}, f"{CONFIG}: num_attention_heads is 3, but must divide hidden_size, 128"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers is 1000000000, but must be a whole number from 1 to 256"),
        ({"hidden_size": "wide"}, 'hidden_size is "wide", but must be a whole number'),
        ({"norm_eps": -1}, "norm_eps is -1, but must be a number above 0"),
        ({"model_type": "bert"}, 'model_type is "bert", which onepass cannot run (supported: "modernbert")'),
        ({"hidden_activation": "silu"}, 'hidden_activation is "silu", which onepass cannot run (supported: "gelu")'),
        ({"layer_types": ["full_attention"]}, "but must list a kind for each of the"),
        ({"rope_scaling": {"type": "linear", "factor": 2}}, 'rope_scaling.type is "linear", which onepass cannot run'),
        (
            {"rope_parameters": {"full_attention": {"rope_type": "llama3"}}},
            'rope_parameters.full_attention.rope_type is "llama3"',
        ),
    ],
)
def test_a_config_that_does_not_fit(checkpoint, tmp_path, members, message):
    assert message in refusal(edited(checkpoint("laya"), tmp_path / "laya", {CONFIG: members}))


def test_a_name_that_is_no_model(tmp_path):
    result = run("inspect", "lyaa")
    assert result.returncode == 2 and "is not a folder, a hub id (owner/name) or a short name (laya, " in result.stderr
    assert f"{tmp_path}: not a model that onepass can run: it has no config.json" in refusal(tmp_path)

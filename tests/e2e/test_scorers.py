"""The trees, limits and files of the models that score each option."""

import json
import shutil

import pytest
from checkpoints.torch_file import write_torch_file
from comparisons import DEVICES, assert_same_bytes
from family_tools import edited, first_plan, one_question, queues, text, too_long
from harness import run, serve
from hub_user import cache_as
from image_tools import QUESTIONS
from references.pictures import data_url, picture

QWEN_2B = "Qwen/Qwen3.5-2B", "15852e8c16360a2fea060d615a32b45270f8a8fc"

NAMES = ["open-jev-2b", "valen", "kev-0.8b", "lfm2.5-350m"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", NAMES)
def test_the_bytes_are_the_same_alone_batched_and_cached(checkpoint, name, device):
    questions = {"next": QUESTIONS["next"], "again": QUESTIONS["next"]} if name.startswith("lfm2") else QUESTIONS
    states = [text(count) for count in (3, 70, 130)] + [{"image": data_url(picture(64, 64))}] * (name == "valen")
    assert_same_bytes(checkpoint(name), [{"state": state, "questions": questions} for state in states], device)


@pytest.mark.parametrize("name", NAMES)
def test_a_long_state_is_refused_unless_cutting_is_asked_for(checkpoint, name):
    request = one_question(text(600), criteria=["order", "card"]) | {"max_len": 500}
    request["questions"]["longer"] = request["questions"]["q"] | {"instructions": text(20)}
    assert "--truncate" in too_long(checkpoint(name), request)
    whole = first_plan(checkpoint(name), request | {"max_len": 2000})
    cut = first_plan(checkpoint(name), request, "--truncate")
    with serve(checkpoint(name), "--truncate") as server:
        dropped = server.ask(request)["x_truncated"]
    for key, index in ("q", 0), ("longer", -1):
        assert len(whole[index]["ids"]) - len(cut[index]["ids"]) == dropped[key]["state_tokens_dropped"]
        assert (
            cut[index]["ids"][:100] == whole[index]["ids"][:100] and cut[index]["ids"][-9:] == whole[index]["ids"][-9:]
        )
    assert max(len(row["ids"]) for row in cut) == 500


def test_open_jev_computes_each_distinct_token_once(checkpoint):
    request = one_question(text(500), criteria=queues(8))
    rows = [row["ids"] for row in first_plan(checkpoint("open-jev-2b"), request)]
    with serve(checkpoint("open-jev-2b")) as server:
        assert server.ask(request)["usage"]["input_tokens"] == sum(map(len, rows))
        computed = server.cache_stats()["computed_tokens"]
    assert computed == len({tuple(row[:end]) for row in rows for end in range(1, len(row) + 1)})


@pytest.mark.parametrize(
    ("name", "repository", "revision", "base", "base_revision"),
    [
        ("open-jev-2b", "ZefanCai/Open-Jev-2B", "0c7aa498b1627be8da4acf34c863ff0ee0a92785", *QWEN_2B),
        ("valen", "Valen-Team/Valen-Preview-0923", "81b9c6396ded3a45a92ae8079af85f988aa40501", *QWEN_2B),
        (
            "kev-0.8b",
            "jaredpalmer/kev-0.8b",
            "9a45d25eb2ab761841196625383fa1dff0e56c1e",
            "Qwen/Qwen3.5-0.8B-Base",
            "dc7cdfe2ee4154fa7e30f5b51ca41bfa40174e68",
        ),
    ],
    ids=NAMES[:3],
)
def test_a_short_name_opens_its_pinned_base(checkpoint, tmp_path, name, repository, revision, base, base_revision):
    cache_as(tmp_path, repository, revision, checkpoint(name))
    cache_as(tmp_path, base, base_revision, checkpoint(name) / "base")
    result = run("inspect", name, env={"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"})
    assert result.returncode == 0 and f"{base}@{base_revision}" in result.stdout, result.stderr


def test_lfm2_refuses_all_but_choices(checkpoint):
    (fault,) = first_plan(checkpoint("lfm2.5-350m"), one_question("x", "noul"))["detail"]
    assert fault["loc"] == ["body", "questions", "q"] and 'only "choice" questions, not "noul"' in fault["msg"]


def test_open_jevs_checkpoint_folder_opens_by_itself(checkpoint, tmp_path):
    whole = checkpoint("open-jev-2b")
    inner = edited(
        whole / "package" / "checkpoint", tmp_path / "inner", {"model.json": {"model_id": str(whole / "base")}}
    )
    body = json.dumps(one_question("x", criteria=["a", "b"]))
    first, second = (json.loads(run("ask", folder, input=body).stdout)["answers"] for folder in (whole, inner))
    assert first == second


def test_valen_loads_without_its_vision_encoder(checkpoint):
    body = json.dumps(one_question("x", criteria=["a", "b"]))
    with_vision, blind = (
        run("ask", checkpoint("valen"), *flags, input=body) for flags in ([], ["--max-image-tokens", 0])
    )
    assert with_vision.returncode == 0 and with_vision.stdout == blind.stdout


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"option_isolation": True}, "head.pt: option_isolation is true, which onepass cannot run (supported: false)"),
        ({"head_dim": 512}, "head.pt: head_dim is 512"),
        ({"base": "/no/such/folder"}, "neither a hub id"),
        ({}, 'head.pt: it has no tensor "head.*"'),
    ],
)
def test_a_kev_that_cannot_be_run_is_refused_by_name(checkpoint, tmp_path, settings, message):
    folder = shutil.copytree(checkpoint("kev-0.8b"), tmp_path / "kev")
    write_torch_file(folder / "head.pt", {"head_dim": 256, "base": "base"} | settings, 0)
    result = run("inspect", folder, env={"HF_HUB_OFFLINE": "1"})
    assert result.returncode == 1 and message in result.stderr

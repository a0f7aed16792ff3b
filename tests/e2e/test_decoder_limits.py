"""What the decoders' families accept, share, cut and refuse."""

import json
import shutil

import pytest
from family_tools import DECODERS, edited, first_plan, one_question, prompts_of, queues, text, too_long
from harness import run, serve
from hub_user import cache_as
from references.samples import probabilities_of


def nouls(state, count):
    return {"state": state, "questions": {f"q{i}": {"type": "noul", "instructions": f"Is {i}?"} for i in range(count)}}


def refusal(folder, *flags):
    result = run("inspect", folder, "--rows", *flags, env={"HF_HUB_OFFLINE": "1"})
    assert result.returncode != 0
    return result.stderr


@pytest.mark.parametrize("name", DECODERS)
def test_every_kind_and_size_is_answered(checkpoint, name):
    questions = {f"c{count}": {"type": "choice", "criteria": list(map(str, range(count)))} for count in (1, 27, 255)}
    questions |= {f"s{count}": {"type": "score", "criteria": ["level"] * count} for count in (1, 6, 7, 10)}
    questions["n"] = {"type": "noul", "criteria": {"true": "it is"}}
    with serve(checkpoint(name)) as server:
        together = probabilities_of(server.ask({"state": "", "questions": questions}))
        alone = probabilities_of(server.ask({"state": "", "questions": {"other": questions["c27"]}}))
    assert list(map(len, together)) == [1, 27, 255, 1, 6, 7, 10, 2]
    assert all(sum(answer) == pytest.approx(1) and min(answer) > 0 for answer in together)
    assert alone == [together[1]]


@pytest.mark.parametrize("name", DECODERS)
def test_the_system_text_and_the_state_are_marked(checkpoint, name):
    states = [text(20), f"{text(100)} {text(20)}"]
    short, long = (first_plan(checkpoint(name), one_question(state, "noul"))[0] for state in states)
    assert long["marks"] == [short["marks"][0] + 100, *short["marks"][1:]]
    assert len(short["marks"]) == (2 if name == "cua-s1-4b" else 1)
    assert long["ids"][short["marks"][0] + 97 :] == short["ids"][short["marks"][0] - 3 :]


@pytest.mark.parametrize("name", ["decider-2b", "jev-27b-vl", "qwen3.5-0.8b"])
def test_a_shared_state_counts_once_towards_the_requests_limit(checkpoint, name):
    assert len(first_plan(checkpoint(name), nouls(text(2100), 1024))) == 1024


def test_cua_computes_the_state_again_for_each_goal(checkpoint):
    assert len(first_plan(checkpoint("cua-s1-4b"), nouls(text(16000), 64))) == 64
    assert "Send fewer questions" in too_long(checkpoint("cua-s1-4b"), nouls(text(16000), 140))


@pytest.mark.parametrize(("name", "max_len"), list(zip(DECODERS, [16384, 36864, 16384, 32768], strict=True)))
def test_a_prompt_fits_to_the_token(checkpoint, name, max_len):
    folder = checkpoint(name)
    room = max_len - len(first_plan(folder, one_question(text(1), "noul"))[0]["ids"]) + 1
    assert len(first_plan(folder, one_question(text(room), "noul"))[0]["ids"]) == max_len
    over = one_question(text(room + 1), "noul")
    message = too_long(folder, over)
    assert f"a row of {max_len + 1} tokens" in message and "--truncate" in message
    assert f"Raise max_len to {max_len + 1} (--max-len, up to 262144)" in message
    assert len(first_plan(folder, over, "--max-len", max_len + 1)) == 1
    assert first_plan(folder, over | {"max_len": max_len + 1})["detail"][0]["loc"] == ["body", "max_len"]


@pytest.mark.parametrize("name", DECODERS)
def test_truncation_cuts_the_end_of_the_state_for_each_question(checkpoint, name):
    folder, flags = checkpoint(name), ["--max-len", 300, "--truncate"]
    # In the generic prompt, a full stop would share a token with the line feeds after it.
    request = nouls(text(400) + ("" if name == "qwen3.5-0.8b" else "."), 2)
    request["questions"]["q1"]["instructions"] = text(30)
    cut, whole = prompts_of(first_plan(folder, request, *flags)), prompts_of(first_plan(folder, request))
    dropped = [len(ids) - 300 for ids, _ in whole]
    assert all(len(ids) == 300 for ids, _ in cut)
    assert all(a[:200] == b[:200] and a[-12:] == b[-12:] for (a, _), (b, _) in zip(cut, whole, strict=True))
    with serve(folder, *flags) as server:
        response = server.ask(request)
        alone = server.ask(request | {"questions": {"q0": request["questions"]["q0"]}})
    assert [report["state_tokens_dropped"] for report in response["x_truncated"].values()] == dropped
    assert alone["answers"]["q0"] == response["answers"]["q0"]
    assert "the question alone is too long" in too_long(
        folder, one_question("", "noul", instructions=text(300)), *flags
    )


def test_chained_questions_must_fit_together(checkpoint):
    folder, request = checkpoint("decider-2b"), nouls(text(100), 6) | {"independent": False}
    length = len(first_plan(folder, request)[-1]["ids"])
    assert f'"q5" needs a row of {length} tokens' in too_long(folder, request, "--max-len", length - 1)
    assert len(first_plan(folder, request, "--max-len", length - 1, "--truncate")[-1]["ids"]) == length - 1


def test_a_final_that_might_not_fit_is_refused_before_any_round(checkpoint):
    folder = checkpoint("cua-s1-4b")
    request = one_question("", criteria={str(i): text(400) if i in (0, 29) else None for i in range(30)})
    longest = max(len(row["ids"]) for row in first_plan(folder, request))
    assert "needs a row of" in too_long(folder, request, "--max-len", longest)


@pytest.mark.parametrize("name", DECODERS)
def test_huge_texts_are_refused_without_being_encoded_whole(checkpoint, name):
    huge = "pump " * 1_000_000
    for request in [
        one_question(huge, "noul"),
        one_question("", "score", instructions=huge, criteria=["a"] * 10),
        one_question("", criteria=queues(30) | {"last": huge}),
    ]:
        assert "at least" in too_long(checkpoint(name), request)


def test_deciders_flags_are_booleans(checkpoint):
    for request, place in [
        (one_question("", "noul", {"independent": "no"}), ["independent"]),
        (one_question("", "score", criteria=["a"], isolated=0), ["questions", "q", "score", "isolated"]),
    ]:
        assert first_plan(checkpoint("decider-2b"), request)["detail"][0]["loc"] == ["body", *place]


HEAD = "adapter_vllm/decision_head.json"


@pytest.mark.parametrize(
    ("name", "file", "members", "message"),
    [
        ("decider-2b", "decider_config.json", {"layout": "other"}, 'layout is "other"'),
        ("decider-2b", "decider_config.json", {"second_reading": {"below": 0.7}}, "second_reading is"),
        ("decider-2b", "decider_config.json", {"chat_template": True}, "chat_template is true"),
        ("decider-2b", "decider_config.json", {"schema_first": True}, "schema_first is true"),
        ("decider-2b", "decider_config.json", {"temperature": "warm"}, 'temperature is "warm"'),
        ("decider-2b", "decider_config.json", {"temperature_by_type": {"bool": 1}}, "may hold only"),
        ("decider-2b", "decider_config.json", {"temperature_by_type": {"noul": 0}}, "noul is 0"),
        ("decider-2b", "decider_config.json", {"temperature_by_options": {"a": 1}}, "b is absent"),
        ("decider-2b", "decider_config.json", {"temperature_by_options": {"a": 1, "b": 0}}, "cannot stand beside"),
        ("decider-2b", "tokenizer_config.json", {"tokenizer_class": "BloomTokenizer"}, "BloomTokenizer"),
        ("jev-27b-vl", "calibration.json", {"per_kind": {"noul": 1, "score": 1}}, "per_kind.choice is absent"),
        ("jev-27b-vl", HEAD, {"bias": [0] * 23}, "must be 24 numbers"),
        ("jev-27b-vl", HEAD, {"verbalizer_ids": [10**9] * 24}, "ids of the model's vocabulary"),
        ("jev-27b-vl", HEAD, {"verbalizer_ids": [1] * 24}, "ids of A to P"),
        ("jev-27b-vl", HEAD, {"slots": {"ranges": {"noul": [0, 3]}}}, "must be [0, 2]"),
        ("cua-s1-4b", "text/adapter_config.json", {"base_model_name_or_path": "../gone"}, "neither a hub id"),
        ("cua-s1-4b", "text/adapter_config.json", {"base_model_name_or_path": ...}, "is absent"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused(checkpoint, tmp_path, name, file, members, message):
    assert message in refusal(edited(checkpoint(name), tmp_path / name, {file: members}))


def test_zero_shot_qwen_says_that_it_is_uncalibrated_and_decider_gives_its_date(checkpoint, tmp_path):
    dated = edited(checkpoint("decider-2b"), tmp_path / "d", {"decider_config.json": {"release_date": "2026-09-30"}})
    with serve(checkpoint("qwen3.5-0.8b"), dated) as server:
        reference, decider, _ = server.get("/v1/models")["models"]
    assert "uncalibrated" in reference["description"] and decider["release_date"] == "2026-09-30"


def test_where_an_adapters_base_is_found(checkpoint, tmp_path):
    folder, cache = checkpoint("cua-s1-4b"), tmp_path / "cache"
    env = {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "1"}
    request = one_question("x", "noul")
    mine, other = "a" * 40, "b" * 40

    def lay_out(model):
        return run("inspect", model, "--rows", input=json.dumps(request), env=env)

    def name_base(target, name, revision=None):
        members = {"base_model_name_or_path": str(name), "revision": revision}
        for path in target.glob("*/adapter_config.json"):
            path.write_text(json.dumps(json.loads(path.read_bytes()) | members))

    expected = lay_out(folder).stdout
    assert prompts_of(json.loads(expected)["rows"])
    cache_as(cache, "Qwen/Qwen3.5-4B", "851bf6e806efd8d0a36b00ddf55e13ccb7b8cd0a", folder / "base")
    cache_as(cache, "me/base", other, folder / "base")
    local = shutil.copytree(folder, tmp_path / "local", ignore=shutil.ignore_patterns("base"))
    for name, revision in [(folder / "base", None), ("Qwen/Qwen3.5-4B", None), ("me/base", other)]:
        name_base(local, name, revision)
        assert lay_out(local).stdout == expected

    hosted = cache_as(cache, "me/cua", mine, folder)
    for name in ["base", "./base", "text/../base", folder / "base"]:
        name_base(hosted, name)
        assert "must name its base by a hub id" in lay_out(f"me/cua@{mine}").stderr
    name_base(hosted, "Qwen/Qwen3.5-4B")
    assert lay_out(f"me/cua@{mine}").stdout == expected

    published = cache_as(cache, "cua-ai/cua-s1-4b-0.2", "16818868b0cc7813808aae4e87b417657046ab79", folder)
    name_base(published, "/the/authors/own/folder")
    assert lay_out("cua-s1-4b").stdout == expected
    with serve("cua-s1-4b", env=env) as server:
        assert server.ask(request | {"model": "cua-s1-4b-0.2"})["model"] == "cua-s1-4b"

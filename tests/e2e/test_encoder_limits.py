"""What the families refuse, in requests and in files, and that whatever they accept fits."""

import json
import random
import re

import pytest
from family_tools import edited, first_plan, first_plans, one_question, queues, text, too_long
from harness import run, serve

BOTH = pytest.mark.parametrize("name", ["laya", "modernbert-base"])


@BOTH
def test_a_long_state_is_refused_with_counts_and_cures_that_work(checkpoint, name):
    folder = checkpoint(name)
    request = one_question(text(600), criteria=["a", "b"])
    with serve(folder, "--max-len", 512) as server:
        status, body = server.post(request)
        assert status == 400
        message = json.loads(body)["detail"]["message"]
        needed = int(re.search(r"row of (\d+) tokens \(600 for the state", message)[1])
        assert "max_len is 512" in message and f"Raise max_len to {needed}" in message and "--truncate" in message
        assert server.post(request | {"max_len": needed - 1})[0] == 400
        response = server.ask(request | {"max_len": needed})
    assert response["usage"]["input_tokens"] == needed and "x_truncated" not in response
    assert len(first_plan(folder, request, "--max-len", needed)[0]["ids"]) == needed
    assert len(first_plan(folder, request, "--max-len", 512, "--truncate")[0]["ids"]) == 512


@BOTH
def test_the_longest_sequence(checkpoint, name):
    folder = checkpoint(name)
    frame = len(first_plan(folder, one_question("", criteria=["a", "b"]))[0]["ids"])
    fitting, beyond = (
        one_question(text(8192 - frame + extra), fields={"max_len": 8192}, criteria=["a", "b"]) for extra in (0, 1)
    )
    assert len(first_plan(folder, fitting)[0]["ids"]) == 8192
    assert "8193 tokens" in too_long(folder, beyond) and "Shorten" in too_long(folder, beyond)


@BOTH
@pytest.mark.parametrize("field", ["state", "instructions", "option"])
@pytest.mark.parametrize("piece", ["the bill ", "退款退"], ids=["words", "one word"])
def test_a_huge_text_is_not_counted_to_its_end(checkpoint, name, field, piece):
    texts = {"state": "a", "instructions": "b", "option": "c", field: piece * 500_000}
    request = one_question(texts["state"], instructions=texts["instructions"], criteria=[texts["option"], "d"])
    message = too_long(checkpoint(name), request)
    assert "at least" in message or "more than" in message
    assert max(int(number) for number in re.findall(r"\d+", message)) < 500_000


def test_a_huge_text_of_few_tokens_is_read_to_its_end(checkpoint, tmp_path):
    folder = edited(checkpoint("laya"), tmp_path / "stripping", {})
    path = folder / "tokenizer" / "tokenizer.json"
    tokenizer = json.loads(path.read_bytes())
    next(token for token in tokenizer["added_tokens"] if token["content"] == "[UNK]").update(rstrip=True, special=False)
    path.write_text(json.dumps(tokenizer))
    padded, plain = (one_question(f"[UNK]{padding}hello", "noul") for padding in (" " * 2_000_000, ""))
    assert first_plan(folder, padded) == first_plan(folder, plain)


@BOTH
def test_truncation_never_cuts_the_question(checkpoint, name):
    request = one_question("hello", fields={"max_len": 100}, criteria=["a", "b"], instructions=text(100))
    assert "cuts only the state" in too_long(checkpoint(name), request, "--truncate")


@BOTH
def test_the_work_of_one_request_is_bounded(checkpoint, name):
    questions = {
        str(index): {"type": "choice", "instructions": "Late?", "criteria": ["a", "b"]} for index in range(1024)
    }
    request = {"state": text(2100), "questions": questions, "max_len": 4096}
    assert "2097152 tokens" in too_long(checkpoint(name), request)


def test_later_rounds_count_as_work(checkpoint):
    questions = {str(index): {"type": "choice", "criteria": queues(64)} for index in range(60)}
    request = {"state": text(7900), "questions": questions, "max_len": 8192}
    assert "2097152 tokens" in too_long(checkpoint("laya"), request)


def test_options_that_could_not_meet_in_a_final_are_refused_at_once(checkpoint):
    criteria = {"first": text(300), **queues(40), "last": text(300)}
    assert "cuts only the state" in too_long(checkpoint("laya"), one_question("hello", criteria=criteria))


def test_rounds_end_and_fit_whatever_the_budgets(checkpoint):
    rng = random.Random(0)
    folder = checkpoint("laya")
    requests = []
    for _ in range(60):
        count = rng.choice([3, 4, 5, 17, 33])
        criteria = {str(index): text(rng.choice([0, 0, 1, 3, 20]), index) for index in range(count)}
        budgets = {"max_len": rng.choice([12, 30, 64, 100]), "head_max_len": rng.choice([1, 15, 17, 40, 192])}
        requests.append(one_question(text(rng.choice([0, 10, 120])), fields=budgets, criteria=criteria))
    plans, untruncated = first_plans(folder, requests, "--truncate"), first_plans(folder, requests)
    assert 10 < sum(isinstance(plan, list) for plan in untruncated) < sum(isinstance(plan, list) for plan in plans)
    with serve(folder, "--truncate") as server:
        for request, plan, whole_plan in zip(requests, plans, untruncated, strict=True):
            if isinstance(plan, dict):
                assert plan["detail"]["error_type"] == "max_tokens_exceeded"
                continue
            assert max(len(row["ids"]) for row in plan) <= request["max_len"]
            response = server.ask(request)
            assert sum(response["answers"]["q"]["probabilities"].values()) == pytest.approx(1)
            if isinstance(whole_plan, list):
                assert plan == whole_plan and "x_truncated" not in response


def test_invalid_fields_of_laya(checkpoint):
    cases = [
        (one_question("a", "noul", {field: value}), ["body", field])
        for field in ("max_len", "head_max_len")
        for value in (0, -1, 8193, 1.5, 1e300, "512", True, [])
    ]
    wrong_labels = [[], ["a", "b"], "ab", {"true": "a"}, {"true": "a", "false": " a\u3000"}, {"true": "a", "false": 1}]
    wrong_labels += [{"true": " ", "false": "b"}, {"true": "a", "false": "b", "maybe": "c"}]
    wrong_orders = [[], [0], [0, 0], [1, 2], [-1, 0], [0, 1, 2], [0, "1"], [False, True], [0.5, 1], "01", {}]
    for field, values in {"labels": wrong_labels, "option_order": wrong_orders}.items():
        location = ["body", "questions", "q", "noul", field]
        cases += [(one_question("a", "noul", **{field: value}), location) for value in values]
    labelled_choice = one_question("a", criteria=["a", "b"], labels={"true": "a", "false": "b"})
    cases.append((labelled_choice, ["body", "questions", "q", "choice", "labels"]))
    with serve(checkpoint("laya")) as server:
        for request, location in cases:
            status, body = server.post(request)
            assert (status, json.loads(body)["detail"][0]["loc"]) == (422, location), request
        nulls = one_question("a", "noul", {"max_len": None, "head_max_len": None}, labels=None, option_order=None)
        assert server.ask(nulls) == server.ask(one_question("a", "noul"))


def test_zero_shot_answers_do_not_depend_on_option_order(checkpoint):
    names = ["billing", "technical_support", "billing support", "other"]
    with serve(checkpoint("modernbert-base")) as server:
        answers = [server.ask(one_question("hello", criteria=order))["answers"]["q"] for order in (names, names[::-1])]
    assert answers[0]["probabilities"] == pytest.approx(answers[1]["probabilities"], abs=1e-8)


def test_zero_shot_refuses_a_question_whose_empty_sequence_does_not_fit(checkpoint):
    folder = checkpoint("modernbert-base")
    request = one_question("", criteria=["a", "b"])
    state_row, empty_row = first_plan(folder, request)
    message = too_long(folder, request | {"max_len": len(state_row["ids"])})
    assert f"Raise max_len to {len(empty_row['ids'])}" in message


def test_max_len_is_held_to_the_model_s_positions(checkpoint, tmp_path):
    changes = {"config.json": {"max_position_embeddings": 256}}
    folder = edited(checkpoint("modernbert-base"), tmp_path / "short", changes)
    assert "max_len is 256" in too_long(folder, one_question(text(300), criteria=["a", "b"]))
    assert "1 to 256" in first_plan(folder, one_question("a", "noul", {"max_len": 257}))["detail"][0]["msg"]
    assert re.search(r"max_len +256 .*the model's limit", run("inspect", folder, "--max-len", 257).stdout)


@pytest.mark.parametrize(
    "name, file, members, expected",
    [
        ("laya", "rl_agent_config.json", {"option_layout": "interleaved"}, "option_layout"),
        ("laya", "rl_agent_config.json", {"head_layers": ...}, "head_layers"),
        ("laya", "rl_agent_config.json", {"head_layers": 1}, "head.layers.1"),
        ("laya", "rl_agent_config.json", {"head_layers": 3}, "head.layers.2"),
        ("laya", "rl_agent_config.json", {"temperature": [1, 1]}, "three numbers"),
        ("laya", "rl_agent_config.json", {"temperature_by_options": [1]}, "temperature_by_options"),
        ("laya", "rl_agent_config.json", {"max_len": 0}, "max_len"),
        ("laya", "encoder/config.json", {"vocab_size": 1000}, "another model's tokenizer"),
        ("laya", "tokenizer/tokenizer_config.json", {"mask_token": ...}, "mask_token"),
        ("laya", "tokenizer/tokenizer_config.json", {"cls_token": "<bos>"}, "<bos>"),
        ("modernbert-base", "config.json", {"model_type": "albert"}, '"albert", an unknown architecture'),
        ("modernbert-base", "config.json", {"architectures": ["ModernBertModel"]}, "ModernBertForMaskedLM"),
        ("modernbert-base", "config.json", {"classifier_activation": "silu"}, "classifier_activation"),
        ("modernbert-base", "config.json", {"tie_word_embeddings": False}, "decoder.weight"),
    ],
)
def test_refused_checkpoint(checkpoint, tmp_path, name, file, members, expected):
    folder = edited(checkpoint(name), tmp_path / "broken", {file: members})
    result = run("ask", folder, input=json.dumps(one_question("a", "noul")))
    assert result.returncode != 0 and expected in result.stderr


def test_special_tokens_may_be_objects(checkpoint, tmp_path):
    changes = {"tokenizer/tokenizer_config.json": {"mask_token": {"content": "[MASK]", "lstrip": True}}}
    request = one_question("a [MASK] b", "noul")
    folder = edited(checkpoint("laya"), tmp_path / "objects", changes)
    assert first_plan(folder, request) == first_plan(checkpoint("laya"), request)


def test_inspect_says_where_settings_came_from(checkpoint):
    report = run("inspect", checkpoint("laya"), "--max-len", 700).stdout
    assert re.search(r"max_len +700 .*--max-len", report)
    assert re.search(r"head_max_len +192 .*rl_agent_config.json", report)
    assert re.search(r"choice:11\+ +0.5 \(clamped\) .*temperature_by_options", report)


@pytest.mark.parametrize("name", ["laya", "laya-multilingual"])
def test_a_seed_fixes_a_checkpoint(checkpoint, name):
    def contents(folder):
        return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")}

    first, again, other = (contents(checkpoint(name, *flags)) for flags in ([], ["--seed", "0"], ["--seed", "1"]))
    assert first == again
    assert [file for file in first if first[file] != other[file]] == ["model.safetensors"]

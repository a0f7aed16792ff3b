"""No key of a request is dropped if that could change the answer, through any route or command."""

import json

import pytest
from family_tools import first_plans, one_question
from harness import run, serve
from references.pictures import data_url, picture

LAYA, DECIDER, VELA = "laya", "decider-2b", "vela-0.3b"
OPTIONS = ["billing", "shipping"]
MISSPELT = {"q": {"type": "choice", "instruction": "Who handles this?", "criteria": OPTIONS}}
NEAREST = 'Unknown key "instruction": the nearest known key is "instructions"'
NOUL = {"q": {"type": "noul", "instructions": "Late?"}}
PREDICATE = {"type": "predicate", "instructions": "Late?"}


@pytest.fixture(scope="module")
def server(checkpoint):
    with serve(*map(checkpoint, [LAYA, DECIDER, VELA])) as running:
        yield running


def fault_of(server, request, route="/v1/systemone"):
    status, _, body = server.send("POST", route, json.dumps(request))
    assert status == 422, body
    (fault,) = json.loads(body)["detail"]
    return fault["loc"][1:], fault["msg"]


def decide(server, question, **fields):
    request = {"model": LAYA, "input": "a", "questions": [question], **fields}
    status, _, body = server.send("POST", "/v1/decisions", json.dumps(request))
    return status, json.loads(body)


@pytest.mark.parametrize(
    ("question", "key", "meant"),
    [
        (MISSPELT["q"], "instruction", "instructions"),
        ({"type": "noul", "instructions": "Late?", "options": {"true": "late"}}, "options", "criteria"),
        ({"type": "choice", "labels": OPTIONS}, "labels", "criteria"),
        ({"type": "score", "Criteria": OPTIONS}, "Criteria", "criteria"),
        ({"type": "noul", "question": "Late?"}, "question", "instructions"),
        ({"type": "noul", "criteria": {"yes": "late"}}, "yes", "true"),
        ({"type": "noul", "criteria": {"flase": "on time"}}, "flase", "false"),
        ({"type": "set", "criteria": OPTIONS, "treshold": 0.5}, "treshold", "threshold"),
        ({"kind": "noul", "instructions": "Late?"}, "kind", "type"),
    ],
)
def test_an_unknown_key_in_a_question_is_named_with_the_nearest(server, question, key, meant):
    for route, state in [("/v1/systemone", {"state": "a"}), ("/v1/systemone/batch", {"states": ["a", "b"]})]:
        place, message = fault_of(server, state | {"questions": {"q": question}}, route)
        assert place[-1] == key and f'"{key}": the nearest known key is "{meant}"' in message


def test_a_models_own_key_is_refused_by_the_others(server):
    for owner, request, key in [
        (LAYA, one_question("a", criteria=OPTIONS, option_order=[1, 0]), "option_order"),
        (LAYA, one_question("a", "noul", labels={"false": "no", "true": "yes"}), "labels"),
        (LAYA, one_question("a", "noul", {"lang": "de"}), "lang"),
        (LAYA, one_question("a", "noul", {"head_max_len": 99}), "head_max_len"),
        (DECIDER, one_question("a", "score", criteria=OPTIONS, isolated=False), "isolated"),
        (DECIDER, one_question("a", "noul", {"independent": False}), "independent"),
        (DECIDER, {"state": "a", "questions": {"q": {"type": "noul", "question": "Late?"}}}, "question"),
        (VELA, one_question({"answer": "a"}, "noul", over="answer"), "over"),
        (None, one_question("a", "noul", region={"box": [0, 0, 9, 9]}), "region"),
    ]:
        for model in (LAYA, DECIDER, VELA):
            if model == owner:
                assert server.ask(request | {"model": model})["model"] == model
            else:
                place, message = fault_of(server, request | {"model": model})
                assert place[-1] == key and message.startswith(f'{model} does not read "{key}"')


def test_a_models_own_key_is_refused_where_it_would_do_nothing(server):
    for model, request, key in [
        (VELA, one_question("a", "noul", threshold=0.9), "threshold"),
        (DECIDER, one_question("a", criteria=OPTIONS, isolated=True), "isolated"),
        (DECIDER, one_question("a", "noul", question="Beside instructions"), "question"),
        (LAYA, one_question("a", "noul", {"task": "multilingual"}), "task"),
    ]:
        assert fault_of(server, request | {"model": model})[0][-1] == key


def test_top_level_keys(server):
    plain = {"state": "a", "questions": NOUL}
    harmless = {"seed": 7, "x_trace_id": "t", "user": "u", "metadata": {"text": "b"}, "stream": False}
    unset = {"temperature": None, "messages": [], "image": None, "thinking": "off", "independent": None}
    assert server.ask(plain | harmless | unset) == server.ask(plain)
    refused = {"temperature": 0.5, "min_confidence": 0.9, "minConfidence": 0.9, "maxLen": 64, "Model": DECIDER}
    refused |= {"truncate": False, "thinking": True, "context": "b", "messages": ["b"], "image_url": "a.png"}
    for key, value in refused.items():
        assert fault_of(server, plain | {key: value})[0] == [key]
        assert fault_of(server, {"states": ["a"], "questions": NOUL, key: value}, "/v1/systemone/batch")[0] == [key]
        assert decide(server, PREDICATE, **{key: value})[1]["error"]["param"] == key
    assert fault_of(server, plain | {"states": ["b"]})[0] == ["states"]
    assert fault_of(server, plain | {"states": ["b"]}, "/v1/systemone/batch")[0] == ["state"]
    assert decide(server, PREDICATE, state="b")[1]["error"]["param"] == "state"


def test_openais_dialect(server):
    choice = {"type": "choice", "instructions": "Who?", "choices": [{"value": "a", "descripton": "b"}]}
    for question, place, meant in [
        (PREDICATE | {"instruction": "b"}, "instruction", "instructions"),
        ({"type": "choice", "instructions": "Who?", "options": OPTIONS}, "options", "choices"),
        (choice, "choices[0].descripton", "description"),
        ({"type": "score", "instructions": "How?", "levels": [{"name": "a"}]}, "levels[0].name", "label"),
    ]:
        status, body = decide(server, question)
        assert (status, body["error"]["param"]) == (400, f"questions[0].{place}")
        assert body["error"]["message"].endswith(f'the nearest known key is "{meant}"')
    message = {"role": "user", "content": "a", "images": [data_url(picture(32, 32))]}
    assert decide(server, PREDICATE, input=[message])[1]["error"]["param"] == "input[0].images"


def test_the_commands(checkpoint, tmp_path):
    request = {"state": "a", "questions": MISSPELT}
    result = run("ask", checkpoint(LAYA), input=json.dumps(request))
    assert result.returncode == 2 and NEAREST in result.stderr
    (tmp_path / "in.csv").write_text("text\na\nb\n")
    for questions, cause in [
        (MISSPELT, NEAREST),
        ({"questions": NOUL, "temperature": 2}, "could change the answer"),
        ({"q": NOUL["q"] | {"region": {}}}, 'laya does not read "region"'),
    ]:
        (tmp_path / "q.json").write_text(json.dumps(questions))
        result = run("batch", checkpoint(LAYA), tmp_path / "in.csv", "--questions", tmp_path / "q.json")
        assert result.returncode == 2 and cause in result.stderr, result.stderr


def test_numbers_are_score_levels(server, checkpoint):
    spelt = ["1", "2.5", "-3", "1e-05", "100.0"]
    numbers, words = (one_question("a", "score", criteria=levels) for levels in ([1, 2.5, -3, 1e-5, 1e2], spelt))
    for model in (LAYA, DECIDER, VELA):
        assert server.ask(numbers | {"model": model}) == server.ask(words | {"model": model})
    assert list(server.ask(numbers)["answers"]["q"]["legend"].values()) == spelt
    first, second = first_plans(checkpoint(LAYA), [numbers, words])
    assert first == second and isinstance(first, list)
    score = {"type": "score", "instructions": "Stars?"}
    by_number, by_word = (decide(server, score | {"levels": [{"label": x} for x in pair]}) for pair in ([1, 2], "12"))
    assert by_number == by_word and by_word[0] == 200


@pytest.mark.reference
def test_numbers_are_spelt_as_the_laya_package_spells_them(server):
    from laya.common import render_criterion

    levels = [0, -0.0, 7, 2.50, 1e16, 1e-7, 10**30]
    legend = server.ask(one_question("a", "score", criteria=levels))["answers"]["q"]["legend"]
    assert list(legend.values()) == list(map(render_criterion, levels))


def test_an_unknown_model_lists_the_loaded_ones(server):
    message = f"Unknown model: other. Loaded models: {LAYA}, {DECIDER}, {VELA}"
    assert (
        json.loads(server.post({"model": "other", "state": "a", "questions": NOUL})[1])["detail"]["message"] == message
    )
    assert decide(server, PREDICATE, model="other")[1]["error"]["message"] == message

"""JEV-VL's own dialect: one question with no envelope."""

import json

import pytest
from family_tools import one_question, text
from harness import run, serve

BODY = {"kind": "choice", "state": "The parcel came broken.", "question": "What next?", "options": ["Replace", "Close"]}
IMAGE = "data:image/png;base64,AAAA"
KINDS = "'noul', 'score' or 'choice'"


@pytest.fixture(scope="module")
def server(checkpoint):
    """The dialect's model is not the default one."""
    with serve(checkpoint("decider-2b"), checkpoint("jev-27b-vl"), "--max-len", 2000) as server:
        yield server


def error_of(server, body):
    status, response = server.post({key: value for key, value in body.items() if value is not ...})
    error = json.loads(response)["error"]
    assert error.pop("code") == status
    return status, error


def test_the_response(server):
    response = server.ask(BODY | {"unknown": 1, "thinking": "off", "strategy": "single", "system2_only": False})
    standard = server.ask(
        one_question(BODY["state"], fields={"model": "jev-27b-vl"}, instructions="What next?", criteria=BODY["options"])
    )
    answer, tokens = standard["answers"]["q"], standard["usage"]["input_tokens"]
    assert list(response.items()) == [
        ("kind", "choice"),
        ("effective_kind", "choice"),
        ("options", BODY["options"]),
        ("probabilities", list(answer["probabilities"].values())),
        ("choice_index", BODY["options"].index(answer["choice"])),
        ("choice", answer["choice"]),
        ("adaptation", "native"),
        ("protocol", "jev27-bare-v1"),
        ("model", "autotrust/JEV-27B-VL"),
        ("usage", {"prompt_tokens": tokens, "completion_tokens": 1, "total_tokens": tokens + 1}),
        ("elapsed_seconds", pytest.approx(30, abs=30)),
        ("num_model_requests", 1),
    ]


def test_options(server):
    for kind, model, fixed in [
        ("noul", "autotrust/JEV-27B-VL", ["false", "true"]),
        ("score", "jev-27b-vl", [*"012345"]),
    ]:
        for sent in (None, fixed):
            assert server.ask(BODY | {"kind": kind, "model": model, "options": sent})["options"] == fixed
    for count, adaptation in [(16, "native"), (17, "single"), (256, "single")]:
        response = server.ask(BODY | {"options": ["same"] * count})
        assert (len(response["probabilities"]), response["adaptation"]) == (count, adaptation)
        assert response["probabilities"][response["choice_index"]] == max(response["probabilities"])


def test_errors_that_name_a_field(server):
    for model in ["other", "decider-2b"]:  # before any other fault
        message = f"The model `{model}` does not exist. Loaded models that take this body: jev-27b-vl"
        expected = {"message": message, "type": "NotFoundError", "param": "model"}
        assert error_of(server, {"kind": 1, "model": model}) == (404, expected)
    message = (
        "1 validation error:\n  {'type': 'literal_error', 'loc': 'body.kind', "
        f"'msg': \"Input should be {KINDS}\", 'input': 'rank', 'ctx': {{'expected': \"{KINDS}\"}}}}"
    )
    assert error_of(server, {"kind": "rank"}) == (400, {"message": message, "type": "Bad Request", "param": "kind"})
    message = (
        "1 validation error:\n  {'type': 'missing', 'loc': 'body.question', 'msg': 'Field required', "
        "'input': '<dict of 3 items>'}"
    )
    expected = {"message": message, "type": "Bad Request", "param": "question"}
    assert error_of(server, BODY | {"question": ...}) == (400, expected)


@pytest.mark.parametrize(
    ("change", "start"),
    [
        ({"question": 1}, "question must be a string"),
        ({"thinking": "on"}, "thinking must be"),
        ({"thinking": "on", "kind": "score"}, "thinking is supported for noul and choice"),
        ({"system2_only": True}, "system2_only must be false"),
        ({"strategy": "pairwise"}, "strategy must be"),
        ({"kind": "score"}, "options of a score are fixed"),
        ({"options": ["a", 1]}, "options must be a list of strings"),
        ({"options": ...}, "choice needs 2-256 options, got 0"),
        ({"options": ["a"]}, "choice needs 2-256 options, got 1"),
        ({"options": ["a"] * 257}, "choice needs 2-256 options, got 257"),
        ({"state": [{"type": "image_url", "image_url": {"url": IMAGE}}]}, "The image's 3 bytes are not a PNG"),
        ({"images": [IMAGE]}, "The image's 3 bytes are not a PNG"),
        ({"state": text(2000)}, "This model's maximum context length is 2000 tokens."),
    ],
)
def test_other_errors(server, change, start):
    status, error = error_of(server, BODY | change)
    assert error.pop("message").startswith(start) and (status, error) == (400, {"type": "BadRequestError"})


def test_a_key_that_would_be_dropped_is_refused(server):
    for change, cause in [
        ({"state": ..., "stat": "a"}, 'the nearest known key is "state"'),
        ({"instructions": "Be strict."}, "would not be read"),
        ({"temperature": 2}, "could change the answer"),
        ({"max_len": 50}, "is not read in this body"),
        ({"option_order": [1, 0]}, "jev-27b-vl does not read"),
    ]:
        status, error = error_of(server, BODY | change)
        assert (status, error["param"]) == (400, list(change)[-1]) and cause in error["message"], error


def test_a_url_is_not_fetched(server, unfetched_url):
    status, error = error_of(server, BODY | {"state": ["a", {"image": unfetched_url}]})
    assert error.pop("message").startswith(f'The image "{unfetched_url}" is no data URL')
    assert (status, error) == (400, {"type": "BadRequestError"})


def test_a_body_with_questions_is_standard(server):
    assert server.ask(one_question("x", "noul", {"kind": "choice"}))["model"] == "decider-2b"
    assert server.post(one_question([{"image": IMAGE}], "noul", {"model": "jev-27b-vl"}))[0] == 422


def test_other_models_neither_take_the_dialect_nor_answer_for_its_model(checkpoint):
    with serve(checkpoint("decider-2b")) as server:
        assert server.post(BODY)[0] == 422
        assert server.post(one_question("x", "noul", {"model": "jev-27b-vl"}))[0] == 400


def test_truncation_is_reported(checkpoint):
    with serve(checkpoint("jev-27b-vl"), "--max-len", 100, "--truncate") as server:
        response = server.ask(BODY | {"state": text(200)})
    assert response["usage"]["prompt_tokens"] == 100 and response["x_truncated"]["state_tokens_dropped"] > 100


def test_ask_takes_the_body(server, checkpoint):
    result = run("ask", checkpoint("jev-27b-vl"), input=json.dumps(BODY))
    assert json.loads(result.stdout)["probabilities"] == server.ask(BODY)["probabilities"]
    result = run("ask", checkpoint("jev-27b-vl"), input=json.dumps(BODY | {"options": []}))
    assert result.returncode == 2 and "choice needs 2-256 options" in result.stderr

"""Vela's requests, limits and files, and the set and span kinds in the protocol."""

import json
import math

import pytest
from checkpoints import qwen35, vela
from comparisons import DEVICES, assert_same_bytes
from family_tools import edited, first_plan, one_question, text, too_long
from harness import ask_on_terminal, run, serve
from hub_user import hub_environment, read_folder
from mock_hub import MockHub
from references.vela.samples import long_requests, vela_requests

ENCODER, DECODER = NAMES = ["vela-0.3b", "vela-0.8b"]
SPAN = {"type": "span", "criteria": ["who"], "threshold": 0}
SET = {"type": "set", "criteria": {"a": None, "b.c": "so"}}


@pytest.fixture(scope="module")
def server(checkpoint):
    with serve(*map(checkpoint, [*NAMES, "laya"])) as running:
        yield running


def asking(state, model=ENCODER, **questions):
    return {"model": model, "state": state, "questions": questions}


@pytest.mark.parametrize("model", NAMES)
def test_offsets_count_code_points_from_the_fields_start(server, model):
    value = '"\U0001f44d\U0001f3fd 请 Ann"'
    state = {"source": "\U0001f680 first", "notes": value, "tools": "last"}
    response = server.ask(asking(state, model, field=SPAN | {"over": "notes"}, part=SPAN | {"over": ["notes"]}, s=SET))
    heads = ["span_heads"] * (model == DECODER)
    assert list(response) == ["model", "answers", "usage", "spans", *heads, "sets", "thresholds"]
    assert list(response["answers"]) == ["field", "part", "s.a", "s.b.c"]
    assert response["thresholds"] == {"field": 0, "part": 0, "s": 0.3}
    whole = f"source:\n\U0001f680 first\n\nnotes:\n{value}\n\ntools:\nlast"
    found = [(span["start"], span["end"], span["text"]) for spans in response["spans"].values() for span in spans]
    assert found == [(1, 9, value[1:-1]), (0, len(whole), whole)]


@pytest.mark.parametrize("model", NAMES)
@pytest.mark.parametrize("state", ["", " \n", {"answer": ""}])
def test_a_text_with_no_words_has_no_spans(server, model, state):
    response = server.ask(asking(state, model, q=SPAN))
    assert response["spans"] == {"q": []} and response["answers"] == {"q": {"type": "noul", "noul": 0}}


@pytest.mark.parametrize(("tokens", "threshold"), [(5, 0.75), (29, 0.46046470810296286)])
def test_the_threshold_for_personal_information_follows_the_length(server, tokens, threshold):
    response = server.ask(asking(text(tokens), pii={"type": "span", "criteria": ["who"]}))
    assert response["thresholds"]["pii"] == pytest.approx(threshold, abs=1e-9)


@pytest.mark.parametrize(
    ("questions", "model", "place", "cause"),
    [
        ({"q": SPAN}, "laya", ["q"], 'laya answers only "choice", "score" and "noul" questions, not "span"'),
        ({"q": SET}, "laya", ["q"], 'not "set"'),
        ({"q": SET | {"criteria": {}}}, ENCODER, ["q", "set", "criteria"], "At least 1"),
        ({"q": SET, "q.a": SPAN}, ENCODER, ["q.a"], "collides"),
        ({"q": SET, "q.b": SET | {"criteria": ["c"]}}, ENCODER, ["q.b.c"], "collides"),
        ({"q" * 257: SET}, ENCODER, ["q" * 257], "at most 256 bytes"),
        ({"q": SET | {"over": "nope"}}, ENCODER, ["q", "set", "over"], "(fields: answer, prompt; parts: user, answer)"),
        ({"q": SET | {"over": "context"}}, ENCODER, ["q", "set", "over"], "is not a field or a part"),
        ({"q": SET | {"over": []}}, ENCODER, ["q", "set", "over"], "must not be empty"),
        ({"q": SET | {"over": [1]}}, ENCODER, ["q", "set", "over"], "must be a state key"),
        ({"q": SPAN | {"over": ["user", "answer"]}}, DECODER, ["q", "span", "over"], "reads one part"),
        ({"q": SET | {"threshold": True}}, ENCODER, ["q", "set", "threshold"], "from 0 to 1"),
        ({"q": SPAN | {"threshold": 1.5}}, DECODER, ["q", "span", "threshold"], "from 0 to 1"),
        ({"q": SPAN | {"head": "wide"}}, DECODER, ["q", "span", "head"], '"router" or "broad"'),
        ({"q": SPAN | {"head": "broad"}}, ENCODER, ["q", "span", "head"], "no other span head"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_question_gets_a_422_that_names_it(server, questions, model, place, cause):
    status, body = server.post(asking({"prompt": "a", "answer": "b"}, model, **questions))
    (fault,) = json.loads(body)["detail"]
    assert status == 422 and fault["loc"] == ["body", "questions", *place] and cause in fault["msg"]


@pytest.mark.parametrize(("name", "max_len"), [(ENCODER, 100), (DECODER, 300)])
def test_what_windows_cannot_cover_is_refused_unless_cutting_is_asked_for(checkpoint, name, max_len):
    request = one_question({"prompt": text(200), "answer": text(200)}, criteria=["a", "b"])
    message = too_long(checkpoint(name), request | {"max_len": max_len})
    assert "400 for the state" in message and "--truncate" in message
    with serve(checkpoint(name), "--truncate", "--max-len", max_len) as server:
        response = server.ask(request)
        status, body = server.post(one_question("x", criteria=[text(max_len), "b"]))
    whole = len(first_plan(checkpoint(name), request)[0]["ids"])
    assert response["x_truncated"] == {
        "q": {"state_tokens_dropped": whole - response["usage"]["input_tokens"], "cut_from": "end"}
    }
    assert status == 400 and b"even with --truncate" in body


def test_a_decoders_questions_need_not_fit_together(checkpoint):
    questions = {f"q{index}": SET | {"instructions": str(index)} for index in range(50)}
    assert len(first_plan(checkpoint(DECODER), {"state": "x", "questions": questions}, "--max-len", 300)) == 50


@pytest.mark.parametrize(
    ("name", "state", "question", "cause"),
    [
        (ENCODER, "the " * 1_100_000, SET, "more than 128 windows"),
        (DECODER, "the " * 200_000, SPAN, "more than 128 windows"),
        (ENCODER, "the " * 20_000, SPAN | {"criteria": [str(index) for index in range(255)]}, "more than 4194304"),
        (DECODER, "the " * 150_000, SPAN, "more than 262144 vectors"),
        (ENCODER, "x" * ((8 << 20) + 1), SET, "limit of 8388608"),
    ],
    ids=["encoder windows", "decoder windows", "words and labels", "vectors", "bytes"],
)
def test_each_limit_is_named(checkpoint, name, state, question, cause):
    assert cause in too_long(checkpoint(name), {"state": state, "questions": {"q": question}})


def test_patterns_that_backtrack_take_linear_time(checkpoint):
    """A scan that started over at each word would take hours."""
    assert "windows" in too_long(
        checkpoint(ENCODER), {"state": "a." * 400_000 + "@" + "b-" * 400_000, "questions": {"q": SPAN}}
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.heavy
def test_the_bytes_are_the_same_alone_batched_and_cached(checkpoint, name, device):
    assert_same_bytes(checkpoint(name), [*vela_requests(5), *long_requests(100)], device, has_cache=name == DECODER)


def test_ask_shows_sets_and_spans(checkpoint, tmp_path):
    path = tmp_path / "request.json"
    path.write_text(
        json.dumps({"state": "Ann Lee", "questions": {"s": SET, "who": SPAN, "none": SPAN | {"threshold": 1}}})
    )
    with path.open() as request:
        _, shown = ask_on_terminal(checkpoint(ENCODER), stdin=request)
    assert all(part in shown for part in ["b.c", "threshold 30.0%", "0-7 who: Ann Lee", "no spans"])


@pytest.mark.parametrize(
    ("name", "file", "keys", "value", "message"),
    [
        (
            ENCODER,
            "config",
            "encoder_config.rope_scaling.rope_type",
            "llama3",
            'rope_scaling.rope_type is "llama3", which onepass cannot run (supported: "default", "yarn")',
        ),
        (ENCODER, "config", "encoder_config.num_attention_heads", 128, "in heads of 1, which"),
        (
            DECODER,
            "config",
            "backbone_config.attention_bias",
            True,
            "backbone_config.attention_bias is true, which onepass cannot run (supported: false)",
        ),
        (ENCODER, "config", "readout", "other", '(supported: "both", "cosine", "mlp")'),
        (ENCODER, "config", "format_version", 2, "format_version is 2"),
        (ENCODER, "config", "marker_ids.[Q]", 10**6, "marker_ids.[Q] is 1000000"),
        (DECODER, "config", "span_layout.stride", 1801, "span_layout.stride is 1801"),
        (DECODER, "config", "span_head.slots", 63, "span2.slot.weight must hold 8064"),
        (ENCODER, "calibration", "thresholds.span:*", None, "thresholds.span:* is"),
        (ENCODER, "calibration", "temperature.span", 0, "temperature.span is 0"),
        (ENCODER, "calibration", "pii_length_rule.anchors", [{}], "rising n_tokens"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_a_setting_that_cannot_be_run_is_refused_by_name(checkpoint, tmp_path, name, file, keys, value, message):
    content = scope = json.loads((checkpoint(name) / f"{file}.json").read_bytes())
    *parents, key = keys.split(".")
    for parent in parents:
        scope = scope[parent]
    scope[key] = value
    result = run("inspect", edited(checkpoint(name), tmp_path / name, {f"{file}.json": content}))
    assert result.returncode == 1 and message in result.stderr


@pytest.mark.parametrize(("size", "count"), [("0.8b", 755_685_699), ("4b", 4_213_980_675), ("9b", 7_949_850_627)])
def test_the_made_checkpoints_have_the_published_count_of_values(size, count):
    shape = qwen35.SHAPES[size]
    tensors = vela.decoder_tensors(shape) + vela.span_head("span_broad", shape.width)
    assert sum(math.prod(tensor.shape) for tensor in tensors) == count


def test_pull_checks_each_file_and_leaves_the_python(checkpoint, tmp_path):
    files = read_folder(checkpoint(DECODER))
    with MockHub() as hub:
        model = "owner/vela@" + hub.publish("owner/vela", files)
        env = hub_environment(tmp_path, hub.front.url)
        broad = "broad_head.safetensors"
        hub.storage.faults["GET", broad] += [lambda request: request.send_file(files[broad][:-4] + bytes(4))]
        assert "SHA-256" in run("pull", model, env=env).stderr
        pulled = read_folder(run("pull", model, env=env).stdout.strip())
    assert pulled == {name: files[name] for name in pulled}
    assert set(files) - set(pulled) == {"vela2_inference.py", "tokenizer_config.json", "chat_template.jinja"}

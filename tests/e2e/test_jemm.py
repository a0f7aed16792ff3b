"""JEMM against Transformers with PEFT, on text and images."""

import json

import pytest
from comparisons import DEVICES, assert_agrees_on, assert_same_answers, assert_same_prompts, reference_for
from family_tools import first_plan, first_plans, one_question, prompts_of, published, queues
from harness import serve
from image_tools import QUESTIONS, carrying
from references.decoder_samples import decoder_requests, edge_requests
from references.pictures import picture

WEATHER = {
    "name": "weather",
    "description": "Fetch city weather",
    "parameters": {"properties": {"city": {}, "units": {"default": "metric"}}, "required": ["city"]},
}
TOOLS = [
    WEATHER,
    {"name": [1.0, None], "description": None, "parameters": {"type": "object", "required": ["a"], "a": 1, "b": {}}},
    {"name": " a\n b", "description": " ", "parameters": {"properties": {"type": {"default": "é 工" * 20}}}},
    {"name": "n", "parameters": {"x": {"default": 0}, "y": {"default": ""}, "z": {"default": [float("nan"), -1e999]}}},
    {"title": "no name"},
]
REPRS = ["it's", 'say "hi"', "'\"\\", "\t\r\n\0\x7f\x85\xa0\xad é\u200b\u2028\U000e0001😀", True, 1e16, {"k": {}}]


def tool(schema):
    return {"description": json.dumps(schema), "action": {"tool_name": "t"}}


def with_images(count):
    return carrying("jemm", [picture(200 + 90 * i, 300, i) for i in range(count)], "A pump.", QUESTIONS)


def assert_same_ids(reference, model):
    descriptions = [*map(tool, TOOLS), {"description": None}, {"description": REPRS}, {"other": 1}, REPRS, " "]
    requests = [
        *decoder_requests(40),
        *edge_requests(),
        *(one_question(REPRS, instructions=text, criteria=queues(32)) for text in (None, REPRS, {"a": REPRS})),
        one_question("x", criteria={str(index): value for index, value in enumerate(descriptions)}),
        one_question("x", "score", criteria=[*descriptions[3:], ""]),
        one_question("x", "noul", criteria={"true": {"description": ""}, "false": " "}),
        with_images(4),
    ]
    requests = [
        item for item in requests if all(len(q.get("criteria") or []) <= 32 for q in item["questions"].values())
    ]
    assert_same_prompts(reference, model, requests)


@pytest.mark.reference
def test_ids(checkpoint):
    assert_same_ids(reference_for("jemm", checkpoint("jemm")), checkpoint("jemm"))


@pytest.mark.reference
@pytest.mark.parametrize("device", DEVICES)
def test_probabilities(checkpoint, device):
    requests = [*map(with_images, (0, 1)), with_images(4) | one_question("", criteria=queues(32))]
    assert_agrees_on(device, reference_for("jemm", checkpoint("jemm")), checkpoint("jemm"), requests)


def test_a_tool_is_shown_by_its_signature(checkpoint):
    line = "weather — Fetch city weather | params: city*, units=metric"
    first, second = first_plans(
        checkpoint("jemm"), [one_question("x", criteria={"a": c}) for c in (tool(WEATHER), line)]
    )
    assert prompts_of(first) == prompts_of(second)


def test_more_than_32_options_play_rounds_and_more_than_4_images_are_refused(checkpoint):
    options = list(queues(40).items())
    requests = [one_question("x", criteria=dict(part)) for part in (options, options[:20], options[20:])]
    wide, *halves = first_plans(checkpoint("jemm"), requests)
    assert prompts_of(wide) == [prompts_of(half)[0] for half in halves]
    assert "at most 4 images, not 5" in first_plan(checkpoint("jemm"), with_images(5))["detail"][0]["msg"]


@pytest.mark.parametrize("device", DEVICES)
def test_same_bytes(checkpoint, device):
    response = assert_same_answers(checkpoint("jemm"), with_images(2), "--device", device, "--extras")
    answer = response["answers"]["next"]
    assert answer["x_confidence"] == pytest.approx(max(answer["probabilities"].values()))


@pytest.mark.reference
def test_the_real_files_give_the_recorded_answer():
    folder = published("jemm")
    assert_same_ids(reference_for("jemm", folder), "jemm")
    request = one_question(
        {"workspaces": 2, "requested_workspace": 1, "note": "café 工作区"},
        instructions="Which action opens the requested workspace?",
        criteria={f"w{index}": f"Open workspace number {index}." for index in range(2)},
    )
    with serve("jemm") as server:
        response = server.ask(request)
    assert response["usage"]["input_tokens"] == 98
    assert response["answers"]["q"]["probabilities"]["w1"] == pytest.approx(0.9949598451120509, abs=0.01)

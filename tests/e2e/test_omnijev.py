"""OmniJev against Transformers with PEFT."""

import json

import pytest
from comparisons import DEVICES, EXACT, assert_agrees_on, assert_same_answers, reference_for
from family_tools import edited, first_plan, first_plans, one_question, published, too_long
from harness import run, serve
from image_tools import QUESTIONS
from references.pictures import asset, data_url, picture

SCREEN = picture(300, 200)
STATE = {"images": [data_url(SCREEN)]}
REGION = {"box": [0.5, 1.5, -0.2, 999.6]}
MORE = {
    "rubrics": {"type": "choice", "instructions": " Which? \n", "criteria": {"": None, "b": "", "c": ["é", None]}},
    "boxes": {"type": "choice", "criteria": {"left": {"region": REGION}, "none": "nothing there"}},
    "inside": {"type": "noul", "instructions": "Is it wet?", "region": REGION},
    "one": {"type": "score", "instructions": "Is it?", "criteria": ["only"]},
}
REQUESTS = [
    {"state": STATE, "questions": QUESTIONS | MORE},
    {"state": STATE, "questions": {"done": QUESTIONS["done"], "inside": MORE["inside"]}},
]


def assert_same_ids(reference, model):
    requests = [*REQUESTS, one_question({"images": [data_url(picture(1600, 900))]}, criteria={"é" * 300: "x"})]
    for request, plan in zip(requests, first_plans(model, requests, "--truncate"), strict=True):
        closing = plan[-1]["ids"][-1]
        options = [row["ids"] for row in plan if row["ids"][-1] == closing]
        assert options == [prompt.ids for prompt in reference.prompts(request)]


@pytest.mark.reference
def test_ids(checkpoint):
    assert_same_ids(reference_for("omnijev", checkpoint("omnijev")), checkpoint("omnijev"))


@pytest.mark.reference
@pytest.mark.parametrize("device", DEVICES)
def test_probabilities(checkpoint, device):
    assert_agrees_on(device, reference_for("omnijev", checkpoint("omnijev")), checkpoint("omnijev"), REQUESTS[:1])


@pytest.mark.reference
def test_usage_and_abstaining(checkpoint):
    reference = reference_for("omnijev", checkpoint("omnijev"))
    with serve(checkpoint("omnijev"), *EXACT, "--extras") as server:
        responses = list(map(server.ask, REQUESTS))
    assert [response["usage"]["input_tokens"] for response in responses] == list(map(reference.input_tokens, REQUESTS))
    abstain = reference.shares(REQUESTS[0], QUESTIONS["next"])[-1].item()
    assert responses[0]["answers"]["next"]["x_abstain"] == pytest.approx(abstain, rel=1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_same_bytes(checkpoint, device):
    assert_same_answers(checkpoint("omnijev"), REQUESTS[0], "--device", device)


def test_the_state_is_one_image_in_any_carrier(checkpoint):
    folder, url = checkpoint("omnijev"), STATE["images"][0]
    carriers = [{"state": STATE}, {"images": [url]}, {"state": {"shot": "@"}, "assets": {"@": asset(SCREEN)}}]
    first, *others = first_plans(folder, [carrier | {"questions": QUESTIONS} for carrier in carriers])
    assert isinstance(first, list) and others == [first, first]
    faults = [
        (one_question("text", "noul"), ["state"], "send exactly one"),
        (one_question({"images": [url, url]}, "noul"), ["state"], "send exactly one"),
        (one_question({"image": url, "page": 2}, "noul"), ["state"], "put the text in the instructions"),
        (one_question({"images": ["a.png"]}, "noul"), ["state", "images"], "opens no path"),
        (one_question(STATE, "noul", region=REGION | {"bx": 1}), ["questions", "q", "noul", "region"], "must be"),
        (
            one_question(STATE, criteria={"a": {"region": REGION, "text": "b"}}),
            ["questions", "q", "choice", "criteria"],
            "no other key",
        ),
        (one_question(STATE, "noul", region={"box": [1]}), ["questions", "q", "noul", "region"], "A region must be"),
    ]
    for (_, place, cause), body in zip(faults, first_plans(folder, [fault[0] for fault in faults]), strict=True):
        assert body["detail"][0]["loc"][1:] == place and cause in body["detail"][0]["msg"]
    described = one_question(STATE, "noul", criteria={"true": "a drip"})
    assert first_plan(folder, described) == first_plan(
        folder, one_question(STATE, "noul", instructions="Which one?\ntrue: a drip")
    )


def test_a_long_option_is_cut_only_by_request(checkpoint):
    request = one_question(STATE, criteria=["a " * 101, "b"])
    assert "more than the 200 characters" in too_long(checkpoint("omnijev"), request)
    result = run("ask", checkpoint("omnijev"), "--truncate", input=json.dumps(request))
    assert json.loads(result.stdout)["answers"]["q"]["x_options_cut"] == 1


def test_other_heads_and_running_blind_are_refused(checkpoint, tmp_path):
    folder = edited(checkpoint("omnijev"), tmp_path / "old", {"head_meta.json": {"norm": "sigmoid"}})
    assert 'norm is "sigmoid"' in run("inspect", folder).stderr
    assert "OmniJev needs images" in run("inspect", checkpoint("omnijev"), "--max-image-tokens", 0).stderr


@pytest.mark.reference
def test_the_real_weights(is_thorough):
    folder = published("omnijev")
    assert_same_ids(reference_for("omnijev", folder), "omnijev")
    if is_thorough:
        assert_agrees_on("cpu", reference_for("omnijev", folder), "omnijev", REQUESTS)

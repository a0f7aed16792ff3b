"""D3 against Transformers, on text and images."""

import pytest
from comparisons import (
    DEVICES,
    EXACT,
    assert_agrees_on,
    assert_same_answers,
    assert_same_prompts,
    difference_from,
    probabilities_by,
    reference_for,
)
from family_tools import edited, first_plan, one_question, published, queues, text, too_long
from harness import run
from image_tools import QUESTIONS, carrying
from references.decoder_samples import decoder_requests, edge_requests
from references.pictures import picture
from references.samples import largest_difference

CONFIG = "decision_config.json"
REQUESTS = [
    {"state": text(200), "questions": QUESTIONS},
    carrying("d3", [picture(383, 257), picture(100, 300)], "", QUESTIONS),
    one_question({"id": 4}, criteria=[f"o{index}" for index in range(40)]),
]


def assert_same_ids(reference, model):
    requests = [
        *decoder_requests(40),
        *edge_requests(),
        one_question([], instructions={}, criteria=queues(255) | {"Queue 000": ""}),
        one_question("", "noul", criteria={"true": [], "false": ""}),
        carrying("d3", [picture(1920, 1080)], "x", QUESTIONS),
    ]
    assert_same_prompts(reference, model, requests)


@pytest.mark.reference
def test_ids(checkpoint):
    assert_same_ids(reference_for("d3", checkpoint("d3")), checkpoint("d3"))


@pytest.mark.reference
@pytest.mark.parametrize("device", DEVICES)
def test_probabilities(checkpoint, device):
    assert_agrees_on(device, reference_for("d3", checkpoint("d3")), checkpoint("d3"), REQUESTS)


@pytest.mark.reference
def test_the_causal_mode_differs_and_agrees_too(checkpoint, tmp_path):
    causal = edited(checkpoint("d3"), tmp_path / "d3", {CONFIG: {"attention_mode": ...}})
    own, other = (probabilities_by(reference_for("d3", folder), REQUESTS) for folder in (causal, checkpoint("d3")))
    assert difference_from(own, causal, REQUESTS, EXACT) <= 1e-3 and largest_difference(own, other) > 0.03


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.heavy
def test_same_bytes(checkpoint, device):
    assert_same_answers(checkpoint("d3"), REQUESTS[1], "--device", device)


def test_settings_and_limits(checkpoint, tmp_path):
    refused = [
        ({"attention_mode": "prefix_bidir"}, 'attention_mode is "prefix_bidir", which onepass cannot run'),
        ({"format_id": "d3-other"}, 'format_id is "d3-other"'),
        ({"codes": ["A"]}, "must be 255 strings"),
    ]
    for index, (change, message) in enumerate(refused):
        assert message in run("inspect", edited(checkpoint("d3"), tmp_path / str(index), {CONFIG: change})).stderr
    assert "max_len is 8192" in too_long(checkpoint("d3"), one_question(text(8192), "noul"))
    assert "max_len is 8192" in too_long(checkpoint("d3"), one_question(text(8192), "noul"), "--max-len", 9000)
    short = edited(checkpoint("d3"), tmp_path / "short", {CONFIG: {"max_length": 300}})
    assert len(first_plan(short, one_question(text(400), "noul"), "--truncate")[0]["ids"]) == 300


@pytest.mark.reference
def test_the_real_weights():
    folder = published("d3-lite")
    assert_same_ids(reference_for("d3", folder), "d3-lite")
    assert_agrees_on("cpu", reference_for("d3", folder), "d3-lite", REQUESTS)

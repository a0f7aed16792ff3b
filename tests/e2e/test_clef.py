"""Clef against its authors' own prompt, loader and head."""

import functools

import pytest
from comparisons import DEVICES, assert_agrees_on, assert_same_bytes, use_one_torch_thread
from family_tools import edited, first_plans, one_question, published, queues, text, too_long
from harness import run
from image_tools import QUESTIONS, carrying
from references.decoder_samples import decoder_requests, edge_requests
from references.pictures import picture

CONFIG = "joint_head_config.json"
UNSORTED = {"b": {"z": 1, "a": [1.5, "é"]}, "é": None, "B": "", "ab": "x", "a": "y"}
REQUESTS = [
    {"state": text(150), "questions": QUESTIONS},
    one_question({"z": 1, "a": {"y": None, "b": 2}}, criteria=UNSORTED, instructions=""),
    carrying("clef", [picture(383, 257), picture(100, 300)], "", QUESTIONS),
    # With this many queries, the head projects the tokens, and not the queries.
    {
        "state": "Pump 4",
        "questions": {f"q{index}": {"type": "noul", "criteria": {"true": text(2, index)}} for index in range(17)},
    },
]


@functools.cache
def authors(folder):
    from references.clef_package import ClefPackage

    use_one_torch_thread()
    return ClefPackage(folder)


def assert_same_ids(reference, model, requests, *flags):
    for request, plan in zip(requests, first_plans(model, requests, *flags), strict=True):
        ids = list(reference.encode(request).input_ids)
        assert isinstance(plan, list) and plan[-1]["ids"] == ids, request
        assert [read for sequence in plan for read in sequence["reads"]] == list(range(len(ids)))


def plain_requests():
    """The authors' code lets a request spell control tokens, and onepass does not."""
    requests = [*REQUESTS, *decoder_requests(40), *edge_requests(), one_question([], criteria=queues(255))]
    return [request for request in requests if "<|" not in str(request) and "think>" not in str(request)]


@pytest.mark.reference
def test_ids(checkpoint):
    folder = checkpoint("clef-flash")
    assert_same_ids(authors(folder), folder, plain_requests())
    assert_same_ids(
        authors(folder), folder, [{"state": text(400), "questions": QUESTIONS, "max_len": 700}], "--truncate"
    )


@pytest.mark.reference
@pytest.mark.parametrize("device", DEVICES)
def test_probabilities(checkpoint, device):
    reference = authors(checkpoint("clef-flash"))
    responses = assert_agrees_on(device, reference, checkpoint("clef-flash"), REQUESTS)
    lengths = [len(reference.encode(request).input_ids) for request in REQUESTS]
    assert [response["usage"]["input_tokens"] for response in responses] == lengths


@pytest.mark.reference
@pytest.mark.heavy
def test_a_prompt_with_more_reads_than_one_pass_holds(checkpoint):
    folder = checkpoint("clef-flash")
    assert_agrees_on("cpu", authors(folder), folder, [{"state": text(2200), "questions": QUESTIONS}])


@pytest.mark.parametrize("device", DEVICES)
def test_same_bytes(checkpoint, device):
    requests = [{"state": text(100), "questions": {name: QUESTIONS[name]}} for name in QUESTIONS]
    assert_same_bytes(checkpoint("clef-flash"), requests, device, has_cache=False)


def test_refusals(checkpoint, tmp_path):
    folder = checkpoint("clef-flash")
    refused = [
        ({"hidden_size": 64}, "hidden_size is 64"),
        ({"heads": 7}, "must divide width"),
        ({"layers": 1}, "its config describes"),
        ({"routing_layers": 3}, "head.evidence_layers.2."),
        ({"feedforward": 128}, "feedforward.0.weight"),
    ]
    for index, (change, message) in enumerate(refused):
        assert message in run("inspect", edited(folder, tmp_path / str(index), {CONFIG: change})).stderr
    assert "max_len is 16384" in too_long(folder, one_question(text(16384), "noul"))


@pytest.mark.reference
def test_the_real_weights():
    reference = authors(published("clef-flash"))
    assert_same_ids(reference, "clef-flash", plain_requests())
    assert_agrees_on("cpu", reference, "clef-flash", REQUESTS)

"""Open-Jev, Valen, Kev and LFM2.5, which score each option, against Transformers with PEFT in FP32."""

import shutil

import pytest
from comparisons import DEVICES, EXACT, assert_agrees_on, reference_for
from family_tools import first_plans, one_question, published
from harness import serve
from image_tools import QUESTIONS
from references.decoder_samples import edge_requests
from references.pictures import data_url, picture
from references.samples import varied_requests

pytestmark = pytest.mark.reference

NAMES = ["open-jev-2b", "valen", "kev-0.8b", "lfm2.5-350m"]
NESTED = {
    "z": [[1.0, [" a", {"k": None}]], {"b": True, "a": {}}, "<|box_end|> <|<|x|>|> <||>"],
    "é": {"n": [], "m": 1e16},
}


def answerable(name, requests):
    """LFM2.5 takes only choices."""
    if not name.startswith("lfm2"):
        return requests
    choices = [{key: q for key, q in each["questions"].items() if q["type"] == "choice"} for each in requests]
    return [each | {"questions": kept} for each, kept in zip(requests, choices, strict=True) if kept]


def assert_same_sequences(name, folder, requests):
    for request, plan in zip(requests, first_plans(folder, requests), strict=True):
        expected = [(sequence.ids, sequence.reads) for sequence in reference_for(name, folder).sequences(request)]
        assert [(sequence["ids"], sequence["reads"]) for sequence in plan] == expected, request


@pytest.mark.parametrize("name", NAMES)
def test_the_sequences_are_the_references(checkpoint, name, is_thorough):
    nested = one_question(NESTED, instructions=NESTED, criteria={"": NESTED, "<|a": "b|>"})
    assert_same_sequences(
        name,
        checkpoint(name),
        answerable(name, [nested, *edge_requests(), *varied_requests(40 if is_thorough else 10)]),
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", [*NAMES, "open-jev-27b", "kev-27b"])
def test_probabilities_agree(checkpoint, name, device, is_thorough):
    requests = answerable(name, varied_requests((8 if name in NAMES else 3) // (1 if is_thorough else 3), seed=1))
    assert_agrees_on(device, reference_for(name, checkpoint(name)), checkpoint(name), requests)


def test_usage_is_each_models_own(checkpoint):
    with serve(*map(checkpoint, NAMES)) as server:
        for name in NAMES:
            for request in answerable(name, varied_requests(3)):
                tokens = server.ask(request | {"model": name})["usage"]["input_tokens"]
                assert tokens == reference_for(name, checkpoint(name)).input_tokens(request)


@pytest.mark.parametrize("device", DEVICES)
def test_valen_sees_through_its_own_top_of_the_vision_encoder(checkpoint, device):
    folder = checkpoint("valen")
    questions = {name: QUESTIONS[name] for name in ("next", "done")}
    requests = [
        {"state": {"image": data_url(picture(*size))}, "questions": questions} for size in [(90, 70), (400, 250)]
    ]
    assert_same_sequences("valen", folder, requests)
    assert_agrees_on(device, reference_for("valen", folder), folder, requests)


def test_open_jevs_recorded_probabilities(checkpoint, tmp_path):
    """A head that torch.save wrote, and that gives the three sequences the scores -2, -1 and 0."""
    import torch

    folder = shutil.copytree(checkpoint("open-jev-27b"), tmp_path / "jev")
    reference = reference_for("open-jev-27b", checkpoint("open-jev-27b"))
    request = one_question("Pump 4 is leaking.", "score", criteria=["low", "high", "now"])
    with torch.no_grad():
        hidden = torch.cat([reference.hidden(sequence) for sequence in reference.sequences(request)])
    head = torch.nn.Linear(hidden.shape[1], 1)
    head.load_state_dict({"weight": (hidden.pinverse() @ torch.tensor([-3.0, -2, -1]))[None], "bias": torch.ones(1)})
    torch.save(head.state_dict(), folder / "package" / "checkpoint" / "head.pt")
    with serve(folder, *EXACT) as server:
        answer = server.ask(request)["answers"]["q"]
    recorded = [0.21343437444688138, 0.3166841593736535, 0.4698814661794651]
    assert list(answer["probabilities"].values()) == pytest.approx(recorded, abs=1e-5)
    assert answer["score"] == pytest.approx(1.2564470917325836, abs=2e-5) and answer["confidence"] == 0


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", NAMES)
def test_the_published_weights(name, device):
    folder = published(name)
    assert_same_sequences(name, folder, answerable(name, varied_requests(40)))
    try:
        assert_agrees_on(device, reference_for(name, folder), folder, answerable(name, varied_requests(3, seed=1)))
    finally:
        reference_for.cache_clear()

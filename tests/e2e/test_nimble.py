"""Nimble against Transformers with PEFT."""

import pytest
from comparisons import DEVICES, assert_agrees_on, assert_same_bytes, assert_same_prompts, reference_for
from family_tools import edited, first_plan, one_question, queues, text
from harness import run
from image_tools import QUESTIONS
from references.decoder_samples import decoder_requests, edge_requests

NAME, CONFIG = "nimble-9b", "schema_config.json"
WIDE = {"type": "choice", "instructions": "Which?", "criteria": [f"o{index}" for index in range(27)]}
REQUESTS = [
    {"state": text(150), "questions": QUESTIONS},
    {"state": {"a": '<b>"\\'}, "questions": {"<wide>": WIDE, "done": QUESTIONS["done"]}},
    one_question("", criteria=WIDE["criteria"][:26]),
    *(one_question(text(9, seed), criteria={"a": text(5, seed), "b": None, "c": []}) for seed in range(6)),
]


def with_instructions(request):
    questions = request["questions"].items()
    return request | {
        "questions": {name: each | {"instructions": each.get("instructions") or "?"} for name, each in questions}
    }


@pytest.mark.reference
def test_ids(checkpoint):
    requests = [*REQUESTS, *decoder_requests(40), *edge_requests(), one_question([], criteria=list(queues(255)))]
    reference = reference_for(NAME, checkpoint(NAME))
    assert_same_prompts(reference, checkpoint(NAME), list(map(with_instructions, requests)), "--max-len", 32768)


@pytest.mark.reference
@pytest.mark.parametrize("device", DEVICES)
def test_probabilities(checkpoint, device):
    assert_agrees_on(device, reference_for(NAME, checkpoint(NAME)), checkpoint(NAME), REQUESTS)


def test_same_bytes(checkpoint):
    assert_same_bytes(checkpoint(NAME), [REQUESTS[0], REQUESTS[0] | {"questions": {"done": QUESTIONS["done"]}}], "cpu")


def test_a_question_needs_instructions(checkpoint):
    body = first_plan(checkpoint(NAME), one_question("x", criteria=["a", "b"], instructions=""))
    assert body["detail"][0]["loc"][-1] == "instructions"


def test_only_nimbles_own_prompt_loads(checkpoint, tmp_path):
    own = "a0a0f94d0f65e972bc20d088678ad3d595ff1c42b9c0d78f96034526303f63fc"
    later = {"task": "schema_candidate_classification_v2", "prompt_code_sha256": ...}
    changes = [
        (later | {"prompt_source_sha256": {"parallel_schema.py": own}}, None),
        (later | {"prompt_source_sha256": {"parallel_schema.py": "0" * 64}}, "not the hash of Nimble's own prompt"),
        ({"prompt_code_sha256": "0" * 64}, "not the hash of Nimble's own prompt"),
        ({"task": "schema_candidate_classification_v9"}, "task is"),
    ]
    for index, (change, message) in enumerate(changes):
        result = run("inspect", edited(checkpoint(NAME), tmp_path / str(index), {CONFIG: change}))
        assert message in result.stderr if message else result.returncode == 0

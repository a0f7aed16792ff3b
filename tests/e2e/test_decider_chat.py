"""Decider's chat layout, which its Gemma models use, against the authors' package."""

import functools
import json

import pytest
from comparisons import DEVICES, assert_agrees_on, assert_same_prompts, use_one_torch_thread
from family_tools import edited, first_plan, text
from image_tools import QUESTIONS, carrying
from references.decoder_samples import decoder_requests, edge_requests
from references.pictures import picture

NAME = "decider-12b"
REQUESTS = [
    {"state": text(150), "questions": QUESTIONS},
    {"state": {"id": 4}, "questions": QUESTIONS, "independent": False},
]


@functools.cache
def package(folder):
    from references.decider_package import DeciderPackage

    use_one_torch_thread()
    return DeciderPackage(folder)


def assert_same_ids(folder):
    """The package takes no question with one option."""
    varied = [*decoder_requests(30, for_decider=True), *edge_requests()]
    requests = [*REQUESTS, *varied, *(request | {"independent": False} for request in varied[:10])]
    counts = [[len(each["criteria"]) for each in r["questions"].values() if each["type"] != "noul"] for r in requests]
    kept = [request for request, own in zip(requests, counts, strict=True) if 1 not in own]
    assert_same_prompts(package(folder), folder, kept)


@pytest.mark.reference
def test_ids(checkpoint):
    assert_same_ids(checkpoint(NAME))


@pytest.mark.reference
@pytest.mark.parametrize("is_left_open", [False, True])
def test_ids_on_qwen(checkpoint, tmp_path, is_left_open):
    """The package closes a thinking block that the chat template leaves open."""
    change = {"layout": ..., "chat_template": True}
    folder = edited(checkpoint("decider-0.8b"), tmp_path / "chat", {"decider_config.json": change})
    if is_left_open:
        template = "<|im_start|>user\n{{ messages[0].content }}<|im_end|>\n<|im_start|>assistant\n{{ '<think>\\n' }}"
        (folder / "chat_template.jinja").write_text(template)
    assert_same_ids(folder)


@pytest.mark.reference
@pytest.mark.parametrize("name", [NAME, "decider-chat-31b"])
@pytest.mark.parametrize("device", DEVICES)
def test_probabilities(checkpoint, name, device):
    assert_agrees_on(device, package(checkpoint(name)), checkpoint(name), REQUESTS[:1])


def test_a_gemma_that_was_trained_on_images_answers_text_alone(checkpoint, tmp_path):
    folder = edited(checkpoint(NAME), tmp_path / "vision", {"decider_config.json": {"images": True}})
    assert first_plan(folder, REQUESTS[0]) == first_plan(checkpoint(NAME), REQUESTS[0])
    assert "only its text model" in json.dumps(first_plan(folder, carrying("", [picture(64, 64)], "x", QUESTIONS)))

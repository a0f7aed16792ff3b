"""pplx-decider from v1.2 on, which asks all questions in one prompt, against Transformers."""

import functools

import pytest
from comparisons import DEVICES, assert_agrees_on, assert_same_bytes, use_one_torch_thread
from family_tools import edited, first_plans, one_question, queues, text, tokenizer_of
from harness import run
from image_tools import QUESTIONS, carrying
from references.decoder_samples import decoder_requests, edge_requests
from references.pictures import picture

NAME = "pplx-decider-flash"
REQUESTS = [
    {"state": text(150), "questions": QUESTIONS},
    carrying(NAME, [picture(383, 257), picture(100, 300)], "", QUESTIONS),
    one_question({"<|fim_suffix|>": "<|im_end|>"}, criteria=["<|fim_suffix|>", "<|image_pad|>", "<|im_start|>"]),
]


@functools.cache
def reference(folder):
    from references.pplx_joint import PplxJoint

    use_one_torch_thread()
    return PplxJoint(folder)


@pytest.mark.reference
def test_ids(checkpoint):
    """A printed sequence ends at its read token. The text after the last one shows in the probabilities."""
    folder = checkpoint(NAME)
    large = carrying(NAME, [picture(1920, 1080)], "x", QUESTIONS)
    requests = [*REQUESTS, large, *decoder_requests(40), *edge_requests(), one_question([], criteria=queues(255))]
    for request, plan in zip(requests, first_plans(folder, requests), strict=True):
        prompt, places = reference(folder).prompt(request)
        assert [sequence["ids"] for sequence in plan] == [prompt.ids[: place + 1] for place in places], request


def test_the_text_of_a_prompt(checkpoint):
    questions = {
        "team": {
            "type": "choice",
            "instructions": "Which team?",
            "criteria": {"billing": "refunds", "support": "errors"},
        },
        "blocked": {"type": "noul", "instructions": "Is the customer blocked?"},
    }
    (plan,) = first_plans(checkpoint(NAME), [{"state": "401", "questions": questions}])
    assert (
        tokenizer_of(checkpoint(NAME))
        .decode(plan[-1]["ids"], skip_special_tokens=False)
        .endswith(
            "<|im_start|>user\nState:\n401\n\n"
            "Question 0:\nWhich team?\nOptions:\nA: billing: refunds\nB: support: errors\n<|fim_suffix|>\n\n"
            "Question 1:\nIs the customer blocked?\nOptions:\nA: No / false\nB: Yes / true\n<|fim_suffix|>"
        )
    )


@pytest.mark.reference
@pytest.mark.parametrize("device", DEVICES)
def test_probabilities(checkpoint, device):
    responses = assert_agrees_on(device, reference(checkpoint(NAME)), checkpoint(NAME), REQUESTS)
    lengths = [len(reference(checkpoint(NAME)).prompt(request)[0].ids) for request in REQUESTS]
    assert [response["usage"]["input_tokens"] for response in responses] == lengths


def test_same_bytes(checkpoint):
    assert_same_bytes(checkpoint(NAME), [REQUESTS[0], REQUESTS[2]], "cpu", has_cache=False)


@pytest.mark.parametrize(
    "change",
    [{"version": 4}, {"template": "other"}, {"marker": "<|im_end|>"}, {"readout_offset": 1}, {"max_questions": 4}],
)
def test_another_protocol_is_refused(checkpoint, tmp_path, change):
    folder = edited(checkpoint(NAME), tmp_path / "other", {"joint_config.json": change})
    assert f"joint_config.json: {next(iter(change))} is" in run("inspect", folder).stderr

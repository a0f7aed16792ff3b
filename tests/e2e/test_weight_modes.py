"""--lora unmerged and --precision int8, and what networks on one device share."""

import re

import pytest
from comparisons import (
    DEVICES,
    EXACT,
    answers_in,
    difference_from,
    each_question_alone,
    probabilities_by,
    probabilities_in,
    reference_for,
    responses_to,
)
from family_tools import edited, one_question, text
from harness import run, serve
from image_tools import QUESTIONS, carrying
from references.pictures import picture
from references.samples import largest_difference, probabilities_of

UNMERGED = ["--lora", "unmerged"]
REQUESTS = [{"state": text(count, count), "questions": QUESTIONS} for count in (5, 70)]


@pytest.mark.reference
@pytest.mark.parametrize("name", ["cua-s1-4b", "jev-27b-vl"])
def test_unmerged_adapters_match_peft(checkpoint, name):
    expected = probabilities_by(reference_for(name, checkpoint(name)), REQUESTS)
    assert difference_from(expected, checkpoint(name), REQUESTS, [*UNMERGED, *EXACT]) <= 1e-4
    assert difference_from(expected, checkpoint(name), REQUESTS, [*UNMERGED, "--device", "cpu"]) <= 0.01


def test_an_unmerged_vision_adapter_matches_the_merged_one(checkpoint):
    folder = checkpoint("cua-s1-4b")
    request = carrying("cua-s1-4b", [picture(90, 70)], "", QUESTIONS)
    merged = probabilities_in(responses_to(folder, [request], EXACT))
    assert 0 < difference_from(merged, folder, [request], [*UNMERGED, *EXACT]) <= 1e-4


@pytest.fixture(scope="module")
def two_adapters(checkpoint, tmp_path_factory):
    """Folders whose adapters differ, on the very same base."""
    first = checkpoint("cua-s1-4b")
    own_base = {"base_model_name_or_path": str(first / "base")}
    changes = {f"{part}/adapter_config.json": own_base for part in ("text", "multimodal")}
    return first, edited(checkpoint("cua-s1-4b", "--seed", "1"), tmp_path_factory.mktemp("adapters") / "other", changes)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mode", ["merged", "unmerged"])
def test_adapters_on_one_base_answer_as_they_do_alone(two_adapters, mode, device):
    flags = ["--lora", mode, "--device", device, "--max-image-tokens", "0"]
    requests = [REQUESTS[0] | {"model": folder.name} for folder in two_adapters]
    with serve(*two_adapters, *flags) as server:
        together = [server.ask(request) for request in requests]
    with serve(two_adapters[1], *flags) as server:
        assert server.ask(requests[1]) == together[1]
    assert largest_difference(*map(probabilities_of, together)) > 0.01


def weights_of(folder, *flags):
    """In bytes, what each network adds."""
    report = run("inspect", folder, "--device", "cpu", *flags).stdout
    sizes = re.findall(r"Memory +([\d.]+) ([kMG])B", report)
    return [float(number) * {"k": 1e3, "M": 1e6, "G": 1e9}[unit] for number, unit in sizes]


def test_unmerged_adapters_share_their_base(checkpoint):
    flags = ["--max-len", "256", "--max-image-tokens", "64"]
    merged, unmerged = (weights_of(checkpoint("cua-s1-4b"), *flags, "--lora", mode) for mode in ("merged", "unmerged"))
    assert unmerged[1] < merged[1] < merged[0] < unmerged[0]


def test_an_unknown_mode_is_refused(checkpoint):
    result = run("serve", checkpoint("cua-s1-4b"), "--lora", "both")
    assert result.returncode == 2 and '--lora: "both" is neither merged nor unmerged' in result.stderr


@pytest.mark.reference
def test_int8_on_real_weights(real_modernbert):
    labels = ["billing", "shipping", "technical support", "sales"]
    states = ["I was charged twice for my March invoice.", "My parcel never came.", "The app crashes when I log in."]
    requests = [one_question(state, instructions="What is this message about?", criteria=labels) for state in states]
    exact = probabilities_in(responses_to(real_modernbert, requests, EXACT))
    assert 0 < difference_from(exact, real_modernbert, requests, ["--precision", "int8"]) <= 0.1

    # The embedding stays as the file has it.
    embedding = 50368 * 768 * 4
    [default], [narrow] = (weights_of(real_modernbert, "--precision", name) for name in ("default", "int8"))
    assert (narrow - embedding) / (default - embedding) < 0.56


def test_int8_gives_the_same_bytes_alone_and_in_company(checkpoint):
    with serve(checkpoint("decider-2b"), "--precision", "int8") as server:
        assert answers_in(map(server.ask, each_question_alone(REQUESTS[1]))) == server.ask(REQUESTS[1])["answers"]

"""Every network and head on a GPU beside the CPU in FP32, on a request short enough for the emulator.

This finds what is wired wrongly. The tolerances of a GPU's rounding are held by the tests against PyTorch.
"""

import pytest
from comparisons import EXACT
from family_tools import text
from harness import serve
from image_tools import QUESTIONS
from references.pictures import data_url, picture
from references.samples import largest_difference, probabilities_of

pytestmark = pytest.mark.gpu

SPAN = {"type": "span", "instructions": "Which words?", "criteria": {"thing": None, "place": None}}
ON_TEXT = {"state": text(40), "questions": QUESTIONS}
ON_IMAGE = {"images": [data_url(picture(130, 90))], "questions": QUESTIONS}
WITH_SPAN = {"state": text(40), "questions": {"done": QUESTIONS["done"], "words": SPAN}}
SMALL = ["--max-image-tokens", "12"]

CASES = {
    "laya": (ON_TEXT, []),
    "vela-0.3b": (WITH_SPAN, []),
    "vela-0.8b": (WITH_SPAN, []),
    "decider-2b": (ON_TEXT, []),
    "cua-s1-4b": (ON_IMAGE, [*SMALL, "--lora", "unmerged"]),
    "jev-27b-vl": (ON_IMAGE, SMALL),
    "d3": (ON_IMAGE | {"questions": {"next": QUESTIONS["next"]}}, SMALL),
    "omnijev": (ON_IMAGE, SMALL),
    "clef-flash": (ON_IMAGE, SMALL),
    "pplx-decider-flash": (ON_TEXT, []),
    "kev-0.8b": (ON_TEXT, []),
    "lfm2.5-350m": (ON_TEXT | {"questions": {"next": QUESTIONS["next"] | {"criteria": ["A", "B", "C"]}}}, []),
}


@pytest.mark.parametrize("name", CASES)
def test_the_gpu_answers_as_the_cpu_does(checkpoint, name):
    request, flags = CASES[name]
    flags = [*flags, "--max-len", "1024", "--cache-size", "64M"]
    with serve(checkpoint(name), *flags, *EXACT) as server:
        expected = probabilities_of(server.ask(request))
    with serve(checkpoint(name), *flags, "--device", "cuda") as server:
        cold, warm = server.ask(request), server.ask(request)
    difference = largest_difference(probabilities_of(cold), expected)
    print(f"{name}: largest difference {difference:.2g}")
    assert max(max(answer) - min(answer) for answer in expected) > 0.15
    assert difference <= 0.03 and warm == cold

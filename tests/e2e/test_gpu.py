"""The CUDA backend on seeded weights: on a real GPU, or at small sizes on the emulator."""

import functools
import shutil
import subprocess

import pytest
from checkpoints import qwen35, qwen_tunings
from checkpoints.recipe import Recipe
from comparisons import assert_decisive, difference_from, probabilities_by
from family_tools import first_plans, one_question, text
from harness import BINARY, EMULATED, TORCH_GPU, serve
from image_tools import QUESTIONS
from references.decoder_samples import decoder_requests
from references.samples import largest_difference, probabilities_of, varied_requests, without_nouls

pytestmark = pytest.mark.gpu

CHECK_GPU = BINARY.parent / "tests" / "check_gpu"


@pytest.fixture(params=["hopper", "portable"])
def isa(request, doctor):
    if not EMULATED and f", {request.param})" not in doctor().stdout:
        pytest.skip(f"this GPU cannot run the {request.param} kernels")
    return request.param


def test_every_operation_matches_its_reference(isa, doctor):
    assert doctor().returncode == 0, doctor().stdout
    assert f"{isa}): all " in doctor().stdout


def run_checks(*command):
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=600)
    assert result.returncode == 0 and "[       OK ]" in result.stdout, result.stdout[-4000:]
    return result.stdout


@pytest.mark.parametrize("model", ["laya", "decider-4b"])
def test_tilings_graphs_and_faults(model, isa, checkpoint):
    run_checks(CHECK_GPU, isa, checkpoint(model))


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_quantized_weights_give_the_same_bits_with_every_tiling(weights, isa, checkpoint):
    for pattern in "bits_*", "tiles_were_timed_*":
        run_checks(CHECK_GPU, f"{isa}:{weights}", checkpoint("decider-4b"), pattern)


def test_split_gemms_give_the_same_bits_in_every_batch(checkpoint):
    """Only a real size has matrices deep enough for split-K."""
    run_checks(CHECK_GPU, "portable:int4", checkpoint("decider-2b", "--real-size"), "bits_*")


@pytest.mark.parametrize("recipe", ["laya --outliers", "modernbert-base --outliers", "decider-0.8b"])
def test_real_shapes_give_the_same_bits_in_every_batch(recipe, isa, checkpoint):
    run_checks(CHECK_GPU, isa, checkpoint(*recipe.split(), "--real-size"), "bits_*")


@pytest.fixture(params=["memcheck", "racecheck", "synccheck", "initcheck"])
def sanitizer(request):
    if EMULATED or not shutil.which("compute-sanitizer"):
        pytest.skip("needs a real GPU, and compute-sanitizer on the PATH")
    return request.param


def assert_clean(sanitizer, kernels, folder):
    command = ["compute-sanitizer", "--tool", sanitizer, "--error-exitcode", "9"]
    # Under racecheck, timing the tiles and warming up a graph for every bucket would take many minutes.
    output = run_checks(*command, CHECK_GPU, kernels, folder, "a_short_batch_*", "--no-graphs")
    assert "ERROR SUMMARY: 0 errors" in output or "0 hazards displayed (0 errors, 0 warnings)" in output


@pytest.mark.parametrize(
    ("model", "weights"), [("laya", ""), ("decider-4b", ""), ("decider-4b", ":int8"), ("decider-4b", ":int4")]
)
def test_compute_sanitizer_is_clean(model, weights, sanitizer, isa, checkpoint):
    assert_clean(sanitizer, isa + weights, checkpoint(model))


def test_compute_sanitizer_is_clean_with_split_gemms(sanitizer, tmp_path, monkeypatch):
    monkeypatch.setattr(qwen35, "SMALL_MLP_WIDTH", 6144)  # the least that makes three splits
    qwen_tunings.write_decider("0.8b", tmp_path, Recipe())
    assert_clean(sanitizer, "portable:int4", tmp_path)


def requests_up_to(tokens):
    requests = varied_requests(120)
    for count in (480, 1500, tokens):
        question = {"type": "choice", "instructions": "Which one?", "criteria": ["order", "card", "money", "other"]}
        requests.append({"state": text(count, count), "questions": {"q": question}, "max_len": 8192})
    return requests


@functools.cache
def laya_in_fp32(folder):
    from references.laya_torch import LayaTorch

    requests = requests_up_to(8100)
    reference = LayaTorch(folder, TORCH_GPU)
    rows = [row for plan in first_plans(folder, requests) for row in plan]
    return requests, [reference.probabilities(row["ids"], row["reads"], row["tag"]) for row in rows]


@functools.cache
def modernbert_in_fp32(folder):
    from references.modernbert import ZeroShotModernBert

    requests = without_nouls(requests_up_to(1000)[::4])
    reference = ZeroShotModernBert(folder, TORCH_GPU)
    return requests, probabilities_by(reference, requests)


@pytest.mark.parametrize(
    ("recipe", "in_fp32"),
    [
        (["laya", "--real-size"], laya_in_fp32),
        (["laya", "--real-size", "--outliers"], laya_in_fp32),
        (["modernbert-base", "--real-size", "--outliers"], modernbert_in_fp32),
    ],
    ids=["laya", "laya with outliers", "modernbert-base with outliers"],
)
def test_probabilities_match_pytorch(recipe, in_fp32, isa, checkpoint):
    folder = checkpoint(*recipe)
    requests, expected = in_fp32(folder)
    assert_decisive(expected)
    difference = difference_from(expected, folder, requests, ["--device", "cuda", "--isa", isa])
    print(f"{' '.join(recipe)}, {isa}: {len(expected)} questions, largest difference {difference:.2g}")
    assert difference <= 0.01


def test_real_modernbert_matches_pytorch(isa, real_modernbert):
    requests, expected = modernbert_in_fp32(real_modernbert)
    assert difference_from(expected, real_modernbert, requests, ["--device", "cuda", "--isa", isa]) <= 0.01


@functools.cache
def decoder_in_pytorch(name, folder, dtype):
    import torch
    from references.by_name import reference_class

    count, longest = (4, 200) if EMULATED else (20, 2500)
    requests = [*decoder_requests(count), one_question(text(longest), criteria=["order", "card", "money"])]
    reference = reference_class(name)(folder, TORCH_GPU, getattr(torch, dtype))
    return requests, probabilities_by(reference, requests)


@pytest.mark.parametrize("recipe", ["cua-s1-4b", "decider-2b", "jev-27b-vl", "qwen3.5-4b", "decider-0.8b --real-size"])
def test_decoders_match_pytorch(recipe, isa, checkpoint):
    name, folder = recipe.split()[0], checkpoint(*recipe.split())
    requests, expected = decoder_in_pytorch(name, folder, "float32")
    difference = difference_from(expected, folder, requests, ["--device", "cuda", "--isa", isa])
    print(f"{recipe}, {isa}: {len(expected)} questions, largest difference {difference:.2g}")
    if difference > 0.01:
        assert difference <= 2 * largest_difference(expected, decoder_in_pytorch(name, folder, "bfloat16")[1])


def test_fp8_is_near_bf16_and_the_same_in_company(checkpoint, doctor):
    if not EMULATED and ", hopper)" not in doctor().stdout:
        pytest.skip("only the hopper kernels have FP8")
    folder, request = checkpoint("decider-2b"), {"state": text(90), "questions": QUESTIONS}
    with serve(folder, "--device", "cuda") as server:
        wide = probabilities_of(server.ask(request))
    with serve(folder, "--device", "cuda", "--precision", "fp8", "--cache-size", "0") as server:
        together = server.ask(request)
        alone = server.ask(request | {"questions": {"done": QUESTIONS["done"]}})
    assert alone["answers"]["done"] == together["answers"]["done"]
    print(f"fp8: largest difference {largest_difference(probabilities_of(together), wide):.2g}")
    assert 0 < largest_difference(probabilities_of(together), wide) < 0.2

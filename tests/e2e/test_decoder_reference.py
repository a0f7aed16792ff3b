"""The decoders against Transformers with PEFT in FP32, and Decider against its authors' package."""

import functools
import json
import shutil
from pathlib import Path

import pytest
from comparisons import (
    EXACT,
    PRECISIONS,
    assert_agrees,
    assert_same_prompts,
    difference_from,
    probabilities_by,
    probabilities_in,
    reference_for,
    responses_to,
    use_one_torch_thread,
)
from family_tools import DECODERS, edited, first_plans, one_question, prompts_of, queues, text
from harness import serve
from references.decoder_samples import decoder_requests, edge_requests
from references.samples import largest_difference

pytestmark = pytest.mark.reference

PUBLISHED = {
    "cua-s1-4b": ("cua-ai/cua-s1-4b-0.2", "16818868b0cc7813808aae4e87b417657046ab79", "text/adapter_config.json"),
    "decider-0.8b": ("Mapika/decider-0.8b", "a0a01d6f8135298f400a8c856b355793012ae971", "decider_config.json"),
    "decider-2b": ("Mapika/decider-2b", "533964dae8be954c5b5e19fa4948e48408094c1e", "decider_config.json"),
    "jev-27b-vl": ("autotrust/JEV-27B-VL", "f34b598d4ef4bcefd337bee8d8e7ddd3b7733ccc", "calibration.json"),
    "qwen3.5-0.8b": ("Qwen/Qwen3.5-0.8B", "2fc06364715b967f1860aea9cf38778875588b17", "config.json"),
}


@functools.cache
def best_reference(name, folder):
    """The authors' package, where there is one."""
    if not name.startswith("decider"):
        return reference_for(name, folder)
    from references.decider_package import DeciderPackage

    use_one_torch_thread()
    return DeciderPackage(folder)


def requests_for(name, count, with_edges=False):
    """The package refuses a single option or level."""

    def has_one_option(question):
        return question["type"] != "noul" and len(question["criteria"]) == 1

    requests = decoder_requests(count, for_decider=name.startswith("decider"))
    if with_edges:
        requests += [*edge_requests(), *(one_question("x", criteria=queues(size)) for size in (26, 27, 255))]
    if name.startswith("decider"):
        return [request for request in requests if not any(map(has_one_option, request["questions"].values()))]
    return requests


@pytest.mark.parametrize("name", DECODERS)
def test_ids(checkpoint, name):
    assert_same_prompts(
        best_reference(name, checkpoint(name)), checkpoint(name), requests_for(name, 80, with_edges=True)
    )


@pytest.mark.parametrize("tokenizer_class", ["Qwen3_5Tokenizer", "TokenizersBackend", ...])
def test_the_tokenizer_class_decides_how_marks_are_split(checkpoint, tmp_path, tokenizer_class):
    name = "jev-27b-vl"
    folder = edited(checkpoint(name), tmp_path / name, {"tokenizer_config.json": {"tokenizer_class": tokenizer_class}})
    # Only a merge across a letter and its mark can tell the two patterns apart.
    for target in (folder, usual := shutil.copytree(checkpoint(name), tmp_path / "usual")):
        tokenizer = json.loads((target / "tokenizer.json").read_bytes())
        vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
        vocabulary["qÌ"] = vocabulary.pop("".join(merges[-1]))
        merges[-1] = ["q", "Ì"]
        (target / "tokenizer.json").write_text(json.dumps(tokenizer))
    requests = [one_question("q\u0301", criteria=["a", "b"])]
    assert first_plans(folder, requests) != first_plans(usual, requests)
    for target in (folder, usual):
        assert_same_prompts(best_reference(name, target), target, requests)


@pytest.mark.parametrize("name", DECODERS)
def test_probabilities_and_usage(checkpoint, name):
    reference, requests = best_reference(name, checkpoint(name)), requests_for(name, 12)
    for request, response in zip(requests, assert_agrees(reference, checkpoint(name), requests), strict=True):
        if name != "cua-s1-4b" or "wide" not in request["questions"]:  # the reference counts the first round
            assert response["usage"]["input_tokens"] == reference.input_tokens(request)


@pytest.mark.parametrize("name", ["cua-s1-4b", "jev-27b-vl"])
def test_leaving_out_the_adapter_would_fail(checkpoint, name):
    from references.by_name import reference_class

    bare = reference_class(name)(checkpoint(name), adapted=False)
    requests = requests_for(name, 3)[3:]
    expected = probabilities_by(bare, requests)
    assert difference_from(expected, checkpoint(name), requests, EXACT) > 3 * PRECISIONS["default"][1]


def test_decider_without_its_package_is_the_same(checkpoint):
    from references.decider_torch import DeciderTorch

    folder = checkpoint("decider-2b")
    package, port = best_reference("decider-2b", folder), DeciderTorch(folder)
    for request in requests_for("decider-2b", 40, with_edges=True):
        assert port.prompts(request) == package.prompts(request)
        assert port.input_tokens(request) == package.input_tokens(request)
    request = requests_for("decider-2b", 0)[4]
    assert largest_difference(port.probabilities(request), package.probabilities(request)) < 1e-4


DECIDER_QUESTIONS = {
    "crew": {"type": "choice", "question": "Who goes?", "criteria": {"none": "", "plumbing": "pipes"}},
    "risk": {"type": "score", "instructions": None, "criteria": ["1: minor", "", {"serious": True}]},
    "leak": {"type": "noul", "instructions": None, "criteria": {"true": "any drip"}},
    "wide": {"type": "choice", "instructions": "Which?", "criteria": queues(11)},
}


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"isolated_levels": ..., "temperature": " 1.7", "temperature_by_type": {"noul": 0.6}},
        {"temperature_by_type": ..., "temperature_by_options": {"a": 3, "b": -1.2, "min": 0.7}},
    ],
)
def test_deciders_settings_and_fields(checkpoint, tmp_path, config):
    folder = edited(checkpoint("decider-2b"), tmp_path / "decider", {"decider_config.json": config})
    package = best_reference("decider-2b", folder)
    request = {"state": "Pump 4 is leaking.", "questions": DECIDER_QUESTIONS}
    requests = [request, request | {"independent": False}, one_question("x", "noul", {"independent": False})]
    assert_same_prompts(package, folder, requests)
    responses = responses_to(folder, requests, EXACT)
    assert largest_difference(probabilities_in(responses), probabilities_by(package, requests)) <= PRECISIONS["f32"][1]
    assert responses[1]["usage"]["input_tokens"] == package.input_tokens(requests[1])


def test_decider_truncates_as_its_package_does(checkpoint):
    """The package also cuts an array at its end. For onepass an array is a conversation, which loses its start."""
    folder = checkpoint("decider-2b")
    requests = [one_question(state, "noul") for state in (text(33000), {"a": text(20000), "b": text(20000, seed=1)})]
    assert_same_prompts(best_reference("decider-2b", folder), folder, requests, "--truncate")


def test_jevs_own_bodies(checkpoint):
    folder = checkpoint("jev-27b-vl")
    reference = best_reference("jev-27b-vl", folder)
    parts = ["a", {"type": "text", "text": "b"}, {"type": "text", "text": 1}, None, 1e2, {"k": "é"}]
    bodies = [
        {"kind": "noul", "question": " Broken? \n", "options": ["false", "true"]},
        {"kind": "score", "state": None, "question": ""},
        {"kind": "score", "state": parts, "question": "How bad?"},
        {
            "kind": "choice",
            "state": {"image": "a.png", "page": 2},
            "question": "Next?",
            "options": ["same", "same", ""],
        },
        {"kind": "choice", "state": 12, "question": "Next?", "options": [str(i % 7) for i in range(256)]},
    ]
    prompts = [reference.single_prompt(body) for body in bodies]
    assert list(map(prompts_of, first_plans(folder, bodies))) == [[(item.ids, item.labels)] for item in prompts]
    responses = responses_to(folder, bodies, EXACT)
    assert [response["usage"]["prompt_tokens"] for response in responses] == [len(item.ids) for item in prompts]
    expected = [reference.single_probabilities(body).tolist() for body in bodies]
    assert largest_difference([response["probabilities"] for response in responses], expected) <= 1e-3


def planted(folder, target, logits, changes):
    """A copy whose layers add nothing, so that every prompt ends in a row of ones and gives these tokens' logits."""
    from safetensors.torch import load_file, save_file

    vocabulary = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    tied = json.loads((folder / "config.json").read_bytes())["tie_word_embeddings"]
    for path in edited(folder, target, changes).rglob("*.safetensors"):
        tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
        for name, tensor in tensors.items():
            tensor.fill_(64 if "embed_tokens" in name else 0)
            if name.endswith("embed_tokens.weight" if tied else "lm_head.weight"):
                for token, logit in logits.items():
                    row = tensor[vocabulary[token]].zero_()
                    row[0] = logit
                    row[1] = logit - row[0].item()  # what BF16 rounded off
        save_file(tensors, path, {"format": "pt"})
    return target


def test_deciders_recorded_answer(checkpoint, tmp_path):
    folder = planted(checkpoint("decider-2b"), tmp_path / "decider", {"A": 0, "B": 0.25, "C": 0.5}, {})
    with serve(folder, *EXACT) as server:
        answer = server.ask(one_question("x", criteria=["a", "b", "c"]))["answers"]["q"]
    assert [round(share, 4) for share in answer["probabilities"].values()] == [0.2648, 0.3283, 0.4069]
    assert round(answer["confidence"], 4) == 0.1104


def test_jevs_recorded_answers(checkpoint, tmp_path):
    """From the publisher's server, with the real biases and temperatures."""
    biases = """0.00011960109259234741 -0.00011981795250903815 -0.001826660125516355 -0.0008995002135634422
        1.2772755326295737e-05 0.001714941579848528 0.0009451315272599459 -0.0020803064107894897
        -0.00017852929886430502 -0.00010998119250871241 -0.00011865551641676575 7.452104182448238e-05
        -8.196464477805421e-05 8.958959369920194e-06"""
    temperatures = {"noul": 1.0143134751376188, "score": 1.0036213515883572, "choice": 1.0161280671450397}
    changes = {
        "adapter_vllm/decision_head.json": {"bias": [*map(float, biases.split()), *[0] * 10]},
        "calibration.json": {"per_kind": temperatures},
    }
    logits = {"false": 0, "true": -3.11328125}
    logits |= dict(zip("012345", [0, 1.9609375, 1.3046875, 1.2109375, -1.44921875, -2.5234375], strict=True))
    logits |= dict(zip("ABCDEF", [0, 3.8125, 3.28125, 2.9375, -0.3984375, 0.96875], strict=True))
    recorded = {
        "noul": [0.95562054, 0.04437946],
        "score": [0.06489418, 0.45830902, 0.23854800, 0.21764272, 0.01535637, 0.00524971],
        "choice": [0.01109226, 0.47262547, 0.28019249, 0.19981121, 0.00749495, 0.02878362],
    }
    with serve(planted(checkpoint("jev-27b-vl"), tmp_path / "jev", logits, changes), *EXACT) as server:
        for kind, expected in recorded.items():
            options = list("uvwxyz") if kind == "choice" else None
            response = server.ask({"kind": kind, "question": "?", "options": options})
            assert response["probabilities"] == pytest.approx(expected, abs=1e-6)


def cached(name, weights=False):
    """The published model's folder in the standard cache. Tests never download gigabytes."""
    from huggingface_hub import try_to_load_from_cache

    def folder_of(repository, revision, file):
        path = try_to_load_from_cache(repository, file, revision=revision)
        if not isinstance(path, str):
            pytest.skip(f"needs {repository} in the cache: run `onepass pull {name}`")
        return Path(path.removesuffix(file))

    repository, revision, detection_hint = PUBLISHED[name]
    folder = folder_of(repository, revision, detection_hint)
    if name == "cua-s1-4b":
        from references.cua_s1 import BASE

        repository, revision = BASE
    if not any(folder_of(repository, revision, "tokenizer.json").glob("*.safetensors")) and weights:
        pytest.skip(f"needs the weights of {repository} in the cache: run `onepass pull {name}`")
    return folder


@pytest.mark.parametrize("name", DECODERS)
def test_ids_of_the_real_tokenizer(name):
    from references.by_name import reference_class

    assert_same_prompts(reference_class(name)(cached(name)), name, requests_for(name, 80, with_edges=True))


@pytest.mark.parametrize("name", PUBLISHED)
def test_probabilities_of_the_real_weights(name, is_thorough):
    folder = cached(name, weights=True)
    if not is_thorough:
        pytest.skip("takes minutes, and 4 bytes of memory a parameter twice over: pass --all-references")
    try:
        assert_agrees(best_reference(name, folder), name, requests_for(name, 4))
    finally:
        best_reference.cache_clear()
        reference_for.cache_clear()

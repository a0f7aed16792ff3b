"""Kev against its author's own loader, prompt, head and answers, of which the ollajev package carries a copy."""

import functools

import pytest
from comparisons import ON_CPU, assert_agrees, use_one_torch_thread
from family_tools import first_plans, one_question
from references.samples import varied_requests

pytestmark = pytest.mark.reference

NESTED = {"z": [[1.0, [" a", {"k": None}]], {"b": True, "a": {}}, "<|box_end|> <||>"], "é": {"n": [], "m": 1e16}}


def with_named_options(question):
    """The author takes a choice's options only as an object."""
    is_list = question["type"] == "choice" and isinstance(question["criteria"], list)
    return question | {"criteria": dict.fromkeys(question["criteria"])} if is_list else question


class Author:
    def __init__(self, folder):
        import torch
        from ollajev._vendor.kev import api, checkpoint, model

        use_one_torch_thread()
        self.api, self.admit = api, model.admit
        saved = checkpoint.Checkpoint(str(folder))
        saved.meta.base = str(folder / "base" if (folder / "base").exists() else folder)
        if not (folder / "base").exists():
            saved.meta.weights, saved.meta.weights_dtype = "full", "bf16"
        self.tokenizer, self.model = saved.load("cpu", checkpoint.LoadOptions(dtype=torch.float32))
        self.model.requires_grad_(False)

    def encode(self, request):
        asked = {key: with_named_options(question) for key, question in request["questions"].items()}
        record, questions = self.api.to_record(self.api.SystemOneRequest(state=request["state"], questions=asked))
        return self.admit(self.model, self.tokenizer, record), questions

    def probabilities(self, request):
        return [each.tolist() for each in self.model.probs(self.encode(request)[0])]


author_of = functools.cache(Author)


def test_the_sequences_are_the_authors(checkpoint):
    folder = checkpoint("kev-0.8b")
    requests = [one_question(NESTED, instructions=NESTED, criteria={"": NESTED, "<|a": "b|>"}), *varied_requests(40)]
    for request, plan in zip(requests, first_plans(folder, requests), strict=True):
        packed = author_of(folder).encode(request)[0]
        assert len(plan) == len(request["questions"])
        for index, row in enumerate(plan):
            places = [place for place, part in enumerate(packed["seg"]) if part in (0, index + 1)]
            reads = [*packed["opt_idx"][index], packed["decide_idx"][index]]
            assert row["ids"] == [packed["ids"][place] for place in places], request
            assert row["reads"] == [packed["pos"][place] for place in reads], request


@pytest.mark.parametrize("name", ["kev-0.8b", "kev-27b"])
def test_the_answers_are_the_authors(checkpoint, name):
    author = author_of(checkpoint(name))
    requests = varied_requests(3, seed=1)
    responses = assert_agrees(author, checkpoint(name), requests, {"f32": ON_CPU["f32"]})
    for request, response in zip(requests, responses, strict=True):
        packed, questions = author.encode(request)
        assert response["usage"]["input_tokens"] == len(packed["ids"])
        for key, expected in author.api.to_answers(author.probabilities(request), questions).items():
            shared = expected.keys() & {"type", "choice", "noul", "score", "confidence"}
            answer = {field: response["answers"][key][field] for field in shared}
            assert answer == pytest.approx({field: expected[field] for field in shared}, abs=2e-3)

"""Requests and checkpoints for the tests of the families, and the sequences that onepass lays out for them."""

import json
import random
import shutil
from pathlib import Path

import pytest
from harness import run
from references.samples import words
from tokenizers import Tokenizer

DECODERS = ["cua-s1-4b", "decider-2b", "jev-27b-vl", "qwen3.5-0.8b"]
ENCODERS = ["laya-english", "laya-multilingual", "modernbert-base", "vela-0.3b", "roberta-mnli"]
# One model for each way of laying out a prompt.
FAMILIES = [
    *ENCODERS,
    *DECODERS,
    "clef-flash",
    "d3",
    "decider-12b",
    "jemm",
    "kev-0.8b",
    "lfm2.5-350m",
    "nimble-9b",
    "omnijev",
    "open-jev-2b",
    "pplx-decider-flash",
    "valen",
    "vela-0.8b",
]


def first_plans(folder, requests, *flags):
    """For each request, the sequences of its first plan, or its error's body."""
    result = run("inspect", folder, "--rows", *flags, input="".join(json.dumps(item) + "\n" for item in requests))
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert len(lines) == len(requests), result.stderr
    return [line.get("rows", line) for line in lines]


def first_plan(folder, request, *flags):
    return first_plans(folder, [request], *flags)[0]


def prompts_of(plan):
    """The ids and the labels of a decoder's sequences, each of which is read at its end."""
    assert isinstance(plan, list) and all(sequence["reads"] == [len(sequence["ids"]) - 1] for sequence in plan), plan
    return [(sequence["ids"], sequence["picks"]) for sequence in plan]


def too_long(folder, request, *flags):
    """The message with which the request is refused."""
    body = first_plan(folder, request, *flags)
    assert isinstance(body, dict) and body["detail"]["error_type"] == "max_tokens_exceeded", str(body)[:500]
    return body["detail"]["message"]


def published(name):
    """The folder of a published model that has been pulled. Tests never download gigabytes."""
    result = run("pull", name, env={"HF_HUB_OFFLINE": "1"})
    if result.returncode != 0:
        pytest.skip(f"needs the published weights: run `onepass pull {name}`")
    return Path(result.stdout.strip())


def edited(folder, target, changes):
    """A copy of a checkpoint. `changes` maps a JSON file's name to new members; ... removes one."""
    shutil.copytree(folder, target)
    for name, members in changes.items():
        merged = json.loads((target / name).read_bytes()) | members
        (target / name).write_text(json.dumps({key: value for key, value in merged.items() if value is not ...}))
    return target


def tokenizer_of(folder):
    """A checkpoint's own tokenizer.json, or else its base's."""
    return Tokenizer.from_file(str(min(folder.rglob("tokenizer.json"), key=lambda path: len(path.parts))))


def text(count, seed=0):
    """Exactly `count` tokens of a generated tokenizer."""
    return words(random.Random(seed), count)


def one_question(state, kind="choice", fields=None, **question):
    question = {"type": kind, "instructions": "Which one?", **question}
    return {"state": state, "questions": {"q": question}, **(fields or {})}


def queues(count):
    return {f"Queue {index:03}": f"Tickets routed to queue {index}" for index in range(count)}

#!/usr/bin/env python3
"""What each precision costs a trained decoder: its answers on real input, beside its own answers in FP32 on the CPU.

The input is the test split of BANKING77 (see banking77.py for its credit and address). Each sampled message is asked
for its intent among four, of which one is right, and whether it is about a card.
"""

import argparse
import csv
import random
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import Json, harness
from references.samples import probabilities_of

MODES = {
    "f32": ["--device", "cpu", "--precision", "f32"],
    "cpu": ["--device", "cpu"],
    "int8": ["--device", "cpu", "--precision", "int8"],
    "cuda": ["--device", "cuda"],
    "fp8": ["--device", "cuda", "--precision", "fp8"],
}


def read_requests(path: Path, count: int) -> list[Json]:
    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    intents = sorted({row["category"] for row in rows})
    rng = random.Random(0)
    requests = []
    for row in rng.sample(rows, count):
        options = [row["category"], *rng.sample([intent for intent in intents if intent != row["category"]], 3)]
        questions = {
            "intent": {"type": "choice", "instructions": "What is this about?", "criteria": rng.sample(options, 4)},
            "card": {"type": "noul", "instructions": "Is this about a card?"},
        }
        requests.append({"state": row["text"], "questions": questions})
    return requests


def ask(model: str, mode: str, requests: list[Json]) -> list[list[float]]:
    with (
        harness.serve(model, *MODES[mode], "--max-len", 1024, "--deadline", 3600) as server,
        ThreadPoolExecutor(8) as pool,
    ):
        return [answer for response in pool.map(server.ask, requests) for answer in probabilities_of(response)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path, help="BANKING77's test split, with the columns text and category")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=["cpu", "int8"])
    parser.add_argument("--count", type=int, default=100, help="messages")
    options = parser.parse_args()
    requests = read_requests(options.csv, options.count)
    exact = ask(options.model, "f32", requests)
    print(f"| Of {len(exact)} answers | Same choice | Mean difference | Largest |\n|---|---|---|---|", flush=True)
    for mode in options.modes:
        pairs = list(zip(ask(options.model, mode, requests), exact, strict=True))
        same = sum(ours.index(max(ours)) == theirs.index(max(theirs)) for ours, theirs in pairs)
        differences = [max(abs(a - b) for a, b in zip(*pair, strict=True)) for pair in pairs]
        print(f"| {mode} | {same} | {statistics.mean(differences):.2g} | {max(differences):.2g} |", flush=True)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Zero-shot ModernBERT-base on real input: onepass over HTTP, at each precision, beside Transformers in FP32.

The input is every 8th row of the test split of BANKING77 (385 of 3,080 customer messages in 77 intents), collected and
labelled by Casanueva, Temčinas, Gerz, Henderson and Vulić (PolyAI, 2020), CC BY 4.0. Get `banking_data/test.csv` from
github.com/PolyAI-LDN/task-specific-datasets. The exit status is 1 if a figure misses its target.
"""

import argparse
import csv
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import Json, harness
from references.modernbert import ZeroShotModernBert
from references.samples import largest_difference, probabilities_of

REPOSITORY = "answerdotai/ModernBERT-base"
REVISION = "8949b909ec900327062f0ebf497f51aef5e6f0c8"
EXPECTED_RIGHT = range(140, 145)
RUNS = {"onepass, f32": (["--precision", "f32"], 1e-3), "onepass, default": ([], 0.01)}


def read_examples(path: Path) -> tuple[list[Json], list[int]]:
    """The requests, and the index of each one's right option."""
    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    intents = sorted({row["category"] for row in rows})
    question = {"type": "choice", "instructions": "What does the customer ask about?", "criteria": intents}
    requests = [{"state": row["text"], "questions": {"intent": question}} for row in rows[::8]]
    return requests, [intents.index(row["category"]) for row in rows[::8]]


def ask_onepass(requests: list[Json], flags: list[str]) -> list[list[float]]:
    with harness.serve("modernbert-base", *flags) as server, ThreadPoolExecutor(4) as pool:
        return [probabilities_of(response)[0] for response in pool.map(server.ask, requests)]


def ask_transformers(requests: list[Json]) -> list[list[float]]:
    from huggingface_hub import hf_hub_download

    names = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    paths = [hf_hub_download(REPOSITORY, name, revision=REVISION) for name in names]
    reference = ZeroShotModernBert(Path(paths[0]).parent)
    return [reference.probabilities(request)[0] for request in requests]


def count_matches(answers: list[list[float]], choices: list[int]) -> int:
    return sum(answer.index(max(answer)) == choice for answer, choice in zip(answers, choices, strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path, help="BANKING77's test split, with the columns text and category")
    requests, labels = read_examples(parser.parse_args().csv)
    expected = ask_transformers(requests)
    expected_choices = [answer.index(max(answer)) for answer in expected]
    print(f"| Of {len(requests)} rows | Right | Same choice | Largest difference | Target |\n|---|---|---|---|---|")
    print(f"| Transformers, FP32 | {count_matches(expected, labels)} | | | |", flush=True)
    all_met = True
    for name, (flags, tolerance) in RUNS.items():
        answers = ask_onepass(requests, flags)
        right, same = count_matches(answers, labels), count_matches(answers, expected_choices)
        difference = largest_difference(answers, expected)
        met = difference <= tolerance and right in EXPECTED_RIGHT
        all_met &= met
        print(
            f"| {name} | {right} | {same} | {difference:.2g} | {tolerance}: {'met' if met else 'MISSED'} |", flush=True
        )
    answers = ask_onepass(requests, ["--precision", "int8"])
    right, same = count_matches(answers, labels), count_matches(answers, expected_choices)
    met = abs(right - count_matches(expected, labels)) <= len(labels) / 100
    target = f"Accuracy within a point: {'met' if met else 'MISSED'}"
    print(f"| onepass, int8 | {right} | {same} | {largest_difference(answers, expected):.2g} | {target} |")
    return 0 if all_met and met else 1


if __name__ == "__main__":
    sys.exit(main())

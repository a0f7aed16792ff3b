#!/usr/bin/env python3
"""Qwen3.5's real shapes on a GPU, through HTTP with tokenizing included, beside their GEMMs alone in the same run.

The weights are seeded and random, and every state is new unless the row says that it is known. The 27B needs 55 GB of
disk. The exit status is 1 if a target is missed.
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

from common import Json, harness, load, write_checkpoint
from gpu_common import Row, print_rows, query_gpu, target_scale, time_gemms, time_steps
from references.samples import words

FP8_GAIN = 1.5
P50_TARGETS_MS = {139: 4.2, 712: 11.5}
H200_GEMMS_MS = {139: (128, 2.56), 712: (1024, 11.3)}  # at the nearest size


def measure_sharing(server: Any, scratch: Path) -> list[Row]:
    rng = random.Random(0)

    def request(state: str, questions: int, instruction_words: int) -> Json:
        asked = [{"type": "noul", "instructions": words(rng, instruction_words)} for _ in range(questions)]
        return {"state": state, "questions": {f"q{index}": question for index, question in enumerate(asked)}}

    # Decider counts a shared state once, so a second question's tokens show as the difference.
    one, two = (server.ask(request("a", count, 10))["usage"]["input_tokens"] for count in (1, 2))
    length = 64 - (two - one - 10)

    def one_and_eight() -> list[Json]:
        return [request(words(rng, 2000), count, length) for count in (1, 8)]

    def cold_known_and_grown() -> list[Json]:
        state = words(rng, 4000)
        return [request(text, 1, length) for text in (state, state, f"{state} {words(rng, 100)}")]

    single, eight = time_steps(server, scratch, one_and_eight)
    cold, known, grown = time_steps(server, scratch, cold_known_and_grown)
    return [
        Row("4B, 8 questions of 64 tokens on 2,000", eight, "one question", single, 1.4 * single),
        Row("4B, a new question on 4,000 known", known, "the cold time", cold, cold / 4),
        Row("4B, that state with 100 more tokens", grown, "the cold time", cold, cold / 4),
    ]


def time_alone(server: Any, tokens: int) -> float:
    return float(load(server, "--tokens", tokens, "--clients", 1, "--seconds", 0.4, "--verify", 5)[0]["p50_ms"])


def measure_long_prompt(size: str, folder: Path, most: float) -> list[Row]:
    """At 1,024 tokens. Only Hopper has FP8."""
    times = {}
    for precision in ["default", "fp8"] if query_gpu("compute_cap") == "9.0" else ["default"]:
        with harness.serve(folder, "--device", "cuda", "--precision", precision) as server:
            times[precision] = time_alone(server, 1024)
    name, ours, gemms = f"{size.upper()}, 1,024 tokens", times["default"], time_gemms(size, [1024])[1024]
    rows = [Row(name, ours, "GEMMs alone", gemms, most * gemms)]
    if "fp8" in times:
        rows.append(Row(f"{name}, fp8", times["fp8"], "BF16", ours, ours / FP8_GAIN))
    return rows


def measure_4b(scratch: Path, folder: Path | None) -> list[Row]:
    folder = folder or write_checkpoint("decider-4b", scratch)
    with harness.serve(folder, "--device", "cuda") as server:
        ours = {tokens: time_alone(server, tokens) for tokens in P50_TARGETS_MS}
        sharing = measure_sharing(server, scratch)
    gemms = time_gemms("4b", [128, 139, 712, 1024])
    rows = []
    for tokens, target in P50_TARGETS_MS.items():
        near, on_h200 = H200_GEMMS_MS[tokens]
        scale = target_scale(gemms[near], on_h200)
        rows.append(Row(f"4B, {tokens} tokens", ours[tokens], "GEMMs alone", gemms[tokens], target * scale))
    return rows + sharing + measure_long_prompt("4b", folder, 1.3)


def measure_27b(scratch: Path, folder: Path | None) -> list[Row]:
    return measure_long_prompt("27b", folder or write_checkpoint("jev-27b-vl", scratch), 1.15)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=["4b", "27b"])
    parser.add_argument("--checkpoint", type=Path, help="a folder to use, instead of writing a random one")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = (measure_4b if arguments.size == "4b" else measure_27b)(Path(scratch), arguments.checkpoint)
    return 0 if print_rows(query_gpu("name"), rows) else 1


if __name__ == "__main__":
    sys.exit(main())

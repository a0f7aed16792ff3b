#!/usr/bin/env python3
"""Vela's and Open-Jev's real shapes on a GPU, through HTTP, beside their GEMMs alone in the same run.

The weights are seeded and random, and every state is new. Open-Jev's 27B needs 55 GB of disk. The exit status is 1 if a
target is missed.
"""

import argparse
import json
import math
import random
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import Json, harness, write_checkpoint
from gpu_common import Row, print_rows, query_gpu, target_scale, time_gemms, time_steps
from references.samples import words
from vela_requests import ONE_CHOICE, ONE_SPAN, request_writer

ENCODER_TARGETS_MS = {256: 1.2, 8192: 12.0}
ENCODER_H200_GEMMS_MS = {256: 0.46, 8192: 3.0}
DECODER_TOKENS, DECODER_TARGET_MS = 512, 5.0
QWEN_2B_H200_GEMMS_MS = 4.4  # at 1,024 tokens
CANDIDATES, STATE_TOKENS, CANDIDATES_TARGET = 8, 500, 1.3


@dataclass
class Run:
    scratch: Path
    is_rehearsal: bool

    def serve(self, name: str) -> Any:
        folder = write_checkpoint(name, self.scratch, real_size=not self.is_rehearsal)
        return harness.serve(folder, "--device", "cpu" if self.is_rehearsal else "cuda")

    def decoder_gemms(self, size: str, tokens: int) -> float:
        return math.nan if self.is_rehearsal else time_gemms(size, [tokens])[tokens]

    def encoder_gemms(self, tokens: int) -> float:
        if self.is_rehearsal:
            return math.nan
        import gpu_peers
        from checkpoints.modernbert import MULTILINGUAL_BASE

        return gpu_peers.time_gemms(gpu_peers.encoder_matrices(MULTILINGUAL_BASE), tokens)

    def scale(self, gemms: float, on_h200: float) -> float:
        return 1 if self.is_rehearsal else target_scale(gemms, on_h200)

    def time_vela(self, server: Any, tokens: int) -> dict[str, float]:
        mixes = {"one choice": ONE_CHOICE, "one span": ONE_SPAN}
        writers = [request_writer(server.ask, questions, tokens) for questions in mixes.values()]
        return dict(zip(mixes, time_steps(server, self.scratch, lambda: [write() for write in writers]), strict=True))


def measure_encoder(run: Run) -> list[Row]:
    with run.serve("vela-0.3b") as server:
        ours = {tokens: run.time_vela(server, tokens) for tokens in ENCODER_TARGETS_MS}
    rows = []
    for tokens, times in ours.items():
        gemms = run.encoder_gemms(tokens)
        most = ENCODER_TARGETS_MS[tokens] * run.scale(gemms, ENCODER_H200_GEMMS_MS[tokens])
        rows += [Row(f"Vela 0.3B, {tokens} tokens, {mix}", ms, "GEMMs alone", gemms, most) for mix, ms in times.items()]
    return rows


def measure_decoder(run: Run) -> list[Row]:
    with run.serve("vela-0.8b") as server:
        times = run.time_vela(server, DECODER_TOKENS)
    gemms = run.decoder_gemms("0.8b", DECODER_TOKENS)
    most = DECODER_TARGET_MS * run.scale(run.decoder_gemms("2b", 1024), QWEN_2B_H200_GEMMS_MS)
    return [
        Row(f"Vela 0.8B, {DECODER_TOKENS} tokens, {mix}", ms, "GEMMs alone", gemms, most) for mix, ms in times.items()
    ]


def measure_candidates(run: Run) -> list[Row]:
    rng = random.Random(0)
    question = {
        "type": "choice",
        "instructions": words(rng, 10),
        "criteria": [words(rng, 4) for _ in range(CANDIDATES)],
    }

    def write() -> list[Json]:
        return [{"state": words(rng, STATE_TOKENS), "questions": {"q": question}}]

    with run.serve("open-jev-27b") as server:
        (ours,) = time_steps(server, run.scratch, write)
    plan = harness.run("inspect", run.scratch / "open-jev-27b", "--rows", input=json.dumps(write()[0]))
    rows = [row["ids"] for row in json.loads(plan.stdout)["rows"]]
    distinct = len({tuple(row[:end]) for row in rows for end in range(1, len(row) + 1)})
    gemms = run.decoder_gemms("27b", distinct)
    return [Row(f"Open-Jev 27B, {distinct} distinct tokens", ours, "GEMMs alone", gemms, CANDIDATES_TARGET * gemms)]


MEASURES = {"vela-0.3b": measure_encoder, "vela-0.8b": measure_decoder, "open-jev-27b": measure_candidates}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", choices=MEASURES)
    parser.add_argument("--rehearse", action="store_true", help="try the script on the CPU, with small checkpoints")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = [row for name in arguments.models for row in MEASURES[name](Run(Path(scratch), arguments.rehearse))]
    is_met = print_rows("A rehearsal, which measures nothing" if arguments.rehearse else query_gpu("name"), rows)
    return 0 if is_met or arguments.rehearse else 1


if __name__ == "__main__":
    sys.exit(main())

"""What the GPU benchmarks share: the card, timing one request at a time, and the table of targets."""

import csv
import statistics
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import Json, send_once

TRIALS = 12


def query_gpu(field: str) -> str:
    command = ["nvidia-smi", "--id=0", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    return subprocess.check_output(command, text=True).strip()


def target_scale(floor: float, floor_on_h200: float) -> float:
    """Targets are for an H200. On another card they grow as a floor that is measured in the same run does."""
    return 1 if "H200" in query_gpu("name") else floor / floor_on_h200


def time_steps(server: Any, scratch: Path, trial: Callable[[], list[Json]]) -> list[float]:
    """Sends each trial's requests in order, and gives the median of each step. The first trial only warms up."""
    trials = [trial() for _ in range(TRIALS + 1)]
    steps, samples = len(trials[0]), scratch / "samples.csv"
    send_once(server, [request for each in trials for request in each], scratch, 1, "--samples", samples, "--verify", 0)
    with samples.open() as file:
        times = [float(sample["latency_ms"]) for sample in csv.DictReader(file)]
    return [statistics.median(times[steps + step :: steps]) for step in range(steps)]


def time_gemms(size: str, token_counts: list[int]) -> dict[int, float]:
    """Of a Qwen3.5 decoder's layers alone, in milliseconds."""
    import gpu_peers
    from checkpoints.qwen35 import SHAPES

    matrices = gpu_peers.decoder_matrices(SHAPES[size])
    return {tokens: gpu_peers.time_gemms(matrices, tokens) for tokens in token_counts}


@dataclass
class Row:
    workload: str
    milliseconds: float
    beside: str
    base_milliseconds: float
    most_milliseconds: float


def print_rows(device: str, rows: list[Row]) -> bool:
    """Returns whether every target is met."""
    print(f"\n{device}; random weights; median milliseconds\n")
    for row in rows:
        print(
            f"{row.workload:40}{row.milliseconds:8.2f}  {row.milliseconds / row.base_milliseconds:.2f} times"
            f" {row.beside:15}({row.base_milliseconds:6.2f})  target {row.most_milliseconds:6.2f}"
            f" {'met' if row.milliseconds <= row.most_milliseconds else 'MISSED'}"
        )
    return all(row.milliseconds <= row.most_milliseconds for row in rows)

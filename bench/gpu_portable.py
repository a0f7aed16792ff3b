#!/usr/bin/env python3
"""The portable kernels beside Hopper's on one H100 or H200, through HTTP, with cuBLAS and laya-cuda in the same run.

The card only stands in for those that have no other kernels. The weights are seeded and random, and every request is
new. PyPI's laya-cuda is timed in process, if it is installed. The exit status is 1 if a target is missed.
"""

import argparse
import importlib
import importlib.util
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from common import Json, harness, load, write_checkpoint
from gpu_common import TRIALS, Row, print_rows, query_gpu, time_gemms, time_steps
from vela_requests import ONE_CHOICE, request_writer

MOST_OVER_HOPPER, LEAST_OVER_PEER = 1.4, 1.5
LAYA_TOKENS, DECODER_TOKENS = [64, 512], [139, 1024]
CLIENTS, LOADED_TOKENS = 64, 128
PEER_SIZES = [(1, 58), (1, 498), (16, 118), (64, 118)]  # questions, and the tokens of each


def time_alone(server: Any, tokens: int) -> float:
    flags = ["--clients", 1, "--rounds", 1, "--seconds", 0.4, "--verify", 3]
    return float(load(server, "--tokens", tokens, *flags)[0]["p50_ms"])


def time_loaded(server: Any) -> float:
    """The milliseconds in which each client gets one answer."""
    (level,) = load(server, "--tokens", LOADED_TOKENS, "--clients", CLIENTS, "--rounds", 1, "--seconds", 1)
    return float(1000 * CLIENTS / level["rate"])


def measure_kernels(isa: str, laya: Path, decoder: Path) -> dict[str, float]:
    with harness.serve(laya, "--device", "cuda", "--isa", isa) as server:
        times = {f"Laya, {tokens} tokens": time_alone(server, tokens) for tokens in LAYA_TOKENS}
        times[f"Laya, {CLIENTS} clients of {LOADED_TOKENS} tokens"] = time_loaded(server)
    with harness.serve(decoder, "--device", "cuda", "--isa", isa) as server:
        return times | {f"4B, {tokens} tokens": time_alone(server, tokens) for tokens in DECODER_TOKENS}


def measure_gemms(laya: Path) -> list[float]:
    """In the order of measure_kernels."""
    from gpu_peers import Peers

    peers = Peers(laya)
    encoder = [peers.gemms(tokens) for tokens in [*LAYA_TOKENS, CLIENTS * LOADED_TOKENS]]
    return [*encoder, *time_gemms("4b", DECODER_TOKENS).values()]


def time_peer(engine: Any, requests: list[Json]) -> float:
    """The first request only warms up."""
    times = []
    for request in requests:
        start = time.perf_counter()
        engine.predict(request["state"], request["questions"])
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def measure_peer(laya: Path, scratch: Path) -> list[Row]:
    if not importlib.util.find_spec("laya_cuda"):
        print("laya-cuda is not installed, so it is not compared")
        return []
    rows = []
    with (
        importlib.import_module("laya_cuda").Engine(laya) as engine,
        harness.serve(laya, "--device", "cuda", "--isa", "portable") as server,
    ):
        for count, tokens in PEER_SIZES:
            question = ONE_CHOICE["team"]
            questions = {f"q{i}": question | {"instructions": f"Who handles part {i + 10}?"} for i in range(count)}
            write = request_writer(server.ask, questions, count * tokens)
            ours = time_steps(server, scratch, lambda write=write: [write()])[0]  # type: ignore[misc]
            theirs = time_peer(engine, [write() for _ in range(TRIALS + 1)])
            rows.append(Row(f"Laya, {count} x {tokens} tokens", ours, "laya-cuda", theirs, theirs / LEAST_OVER_PEER))
    return rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoints", type=Path, help="a folder that keeps the checkpoints from run to run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        laya, decoder = (write_checkpoint(name, arguments.checkpoints or scratch) for name in ("laya", "decider-4b"))
        hopper, portable = (measure_kernels(isa, laya, decoder) for isa in ("hopper", "portable"))
        rows = [Row(name, portable[name], "hopper", ms, MOST_OVER_HOPPER * ms) for name, ms in hopper.items()]
        is_met = print_rows(query_gpu("name"), rows + measure_peer(laya, scratch))
        for name, milliseconds in zip(hopper, measure_gemms(laya), strict=True):
            print(f"{name:40}{milliseconds:8.2f}  for the GEMMs alone")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Laya's real shape on a GPU, through HTTP with tokenizing included, beside cuBLAS and Transformers in the same run.

The weights are seeded and random, and every request is new. The exit status is 1 if a check or a target fails.
"""

import argparse
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from common import ROOT, Json, harness, load, send_once, write_checkpoint
from gpu_common import query_gpu, target_scale
from references.samples import words

H200_GEMMS_MS = {64: 0.74, 512: 0.95, 8192: 9.5}
P50_TARGETS_MS = {64: 0.9, 512: 1.5}
RATE_TARGET, LOADED_P99_TARGET_MS, COLD_P99_TARGET = 5500, 30, 1.5


def load_every_length(server: Any, scratch: Path) -> Json:
    """States of 0 to 512 tokens, once each and shuffled. The shortest sequence is the question alone."""
    rng = random.Random(0)
    question = {"q": {"type": "choice", "criteria": ["order", "card"]}}
    requests = [{"state": words(rng, count), "questions": question, "max_len": 1024} for count in range(513)]
    rng.shuffle(requests)
    return send_once(server, requests, scratch, 1)


def measure_onepass(folder: Path, scratch: Path, seconds: float, flags: list[str]) -> Json:
    memory_before = int(query_gpu("memory.used"))
    with harness.serve(folder, "--device", "cuda", *flags) as server:
        cold = load_every_length(server, scratch)
        alone = {n: load(server, "--tokens", n, "--clients", 1, "--seconds", seconds / 2)[0] for n in P50_TARGETS_MS}
        loaded = load(server, "--tokens", 128, "--seconds", seconds, "--clients", "1,4,16")
        loaded += load(server, "--tokens", 128, "--seconds", seconds, "--clients", 64, "--verify", 10**6)
        # The server frees nothing while it runs, so what it holds at the end is its peak.
        memory = int(query_gpu("memory.used")) - memory_before
    return {"cold": cold, "alone": alone, "loaded": loaded, "memory_mib": memory}


def measure_peers(folder: Path) -> Json:
    from gpu_peers import Peers

    peers = Peers(folder)
    return {
        "gemms": {tokens: peers.gemms(tokens) for tokens in H200_GEMMS_MS},
        "transformers": {n: peers.transformers(1, n) for n in P50_TARGETS_MS} | {8192: peers.transformers(64, 128)},
    }


def report(ours: Json, peers: Json, card: str) -> bool:
    gemms, transformers = peers["gemms"], peers["transformers"]
    scale = {tokens: target_scale(gemms[tokens], ms) for tokens, ms in H200_GEMMS_MS.items()}
    met: list[bool] = []

    def verdict(passed: bool) -> str:
        met.append(passed)
        return "met" if passed else "MISSED"

    print(f"\n{card}; Laya's shape, random weights; peak device memory {ours['memory_mib']} MiB\n")
    print("One question    p50 ms  p99 ms     GEMMs alone  Transformers  target")
    for tokens, level in ours["alone"].items():
        target = P50_TARGETS_MS[tokens] * scale[tokens]
        print(
            f"{tokens:5} tokens  {level['p50_ms']:8.3f}{level['p99_ms']:8.3f}{gemms[tokens]:16.3f}"
            f"{transformers[tokens]:14.3f}  {target:.2f} {verdict(level['p50_ms'] <= target)}"
        )
    print("\n128 tokens      p50 ms  p99 ms       answers/s  same as alone")
    for level in ours["loaded"]:
        same = verdict(level["same_as_alone"] == level["compared"] > 0 and not level["errors"])
        print(
            f"{level['clients']:4} clients  {level['p50_ms']:8.3f}{level['p99_ms']:8.3f}{level['rate']:16.0f}"
            f"  {level['same_as_alone']} of {level['compared']} {same}"
        )
    print(f"GEMMs alone, 64 at a time    {64000 / gemms[8192]:17.0f}")
    print(f"Transformers, 64 at a time {64000 / transformers[8192]:19.0f}")
    busiest, rate, p99 = ours["loaded"][-1], RATE_TARGET / scale[8192], LOADED_P99_TARGET_MS * scale[8192]
    print(f"target at 64 clients: {rate:.0f}/s, p99 {p99:.0f} ms", end=" ")
    print(verdict(busiest["rate"] >= rate and busiest["p99_ms"] < p99))
    cold = ours["cold"]
    ratio = cold["p99_ms"] / ours["alone"][512]["p50_ms"]
    print(
        f"\nFresh server, every length once: p99 {cold['p99_ms']:.3f} ms, slowest {cold['max_ms']:.3f} ms;"
        f" p99 is {ratio:.2f} times the warm time at 512, target {COLD_P99_TARGET}"
        f" {verdict(ratio < COLD_P99_TARGET)}"
    )
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="run the GPU's tests first (needs `make build-tests`)")
    parser.add_argument("--checkpoint", type=Path, help="a Laya folder to use, instead of writing a random one")
    parser.add_argument("--isa", help="force the hopper or the portable kernels")
    parser.add_argument("--seconds", type=float, default=1.0, help="of each of the five rounds under load")
    arguments = parser.parse_args()
    tests = [sys.executable, "-m", "pytest", "-q", "-rPs", "-m", "gpu"]
    checked = not arguments.check or subprocess.run(tests, cwd=ROOT).returncode == 0
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        folder = arguments.checkpoint or write_checkpoint("laya", scratch)
        ours = measure_onepass(folder, scratch, arguments.seconds, ["--isa", arguments.isa] if arguments.isa else [])
        return 0 if report(ours, measure_peers(folder), query_gpu("name")) and checked else 1


if __name__ == "__main__":
    sys.exit(main())

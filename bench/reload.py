#!/usr/bin/env python3
"""Reloads a server under load from the official SDK, with default flags on both sides. A missed target exits with 1.

The same load runs first without reloads, as the floor. The SDK's retries could hide a lost request, so the server's own
counts must also show that each call took exactly one request, and that each request got 200.
"""

import argparse
import random
import re
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import typesafe_sdk
from common import WORDS, harness, print_table

QUESTIONS: Any = {"team": {"type": "choice", "instructions": "Which team?", "criteria": {"sales": None, "care": None}}}
FLAT = 1.05


@dataclass
class Phase:
    seconds: float = 0
    latencies: list[float] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def under_load(server: Any, clients: int, action: Callable[[], object]) -> Phase:
    """Each client sends a new state as soon as it has its answer, until `action` returns."""
    phase, done = Phase(), threading.Event()

    def client() -> None:
        with typesafe_sdk.TypeSafeClient(base_url=server.url, api_key="unused") as sdk:
            while not done.is_set():
                start = time.monotonic()
                try:
                    sdk.system_one(state=" ".join(random.choices(WORDS, k=30)), questions=QUESTIONS)
                    phase.latencies.append(time.monotonic() - start)
                except typesafe_sdk.TypeSafeError as error:
                    phase.errors.append(repr(error))

    start = time.monotonic()
    with ThreadPoolExecutor(clients) as pool:
        futures = [pool.submit(client) for _ in range(clients)]
        try:
            action()
        finally:
            done.set()
        for future in futures:
            future.result()
    phase.seconds = time.monotonic() - start
    return phase


def row(name: str, phase: Phase) -> list[str]:
    times = (statistics.median(phase.latencies), max(phase.latencies))
    rate = len(phase.latencies) / phase.seconds
    return [name, str(len(phase.latencies)), str(len(phase.errors)), f"{rate:.1f}", *(f"{1000 * t:.0f}" for t in times)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["modernbert-base"], metavar="MODEL")
    parser.add_argument("--reloads", type=int, default=20)
    parser.add_argument("--clients", type=int, default=4)
    options = parser.parse_args()
    print(subprocess.getoutput("lscpu | grep -E '^(Model name|CPU.s.):'"))
    with harness.serve(*options.models) as server:
        process = Path(f"/proc/{server.process.pid}")
        memory: list[float] = []
        files: list[int] = []
        threads: list[int] = []

        def reload() -> None:
            for _ in range(options.reloads):
                if not server.reload():
                    sys.exit(server.log())
                time.sleep(0.3)  # the new models answer alone for a moment
                memory.append(harness.resident_bytes(server.process) / 2**20)
                files.append(len(list((process / "fd").iterdir())))
                threads.append(len(list((process / "task").iterdir())))

        floor = under_load(server, options.clients, lambda: time.sleep(5))
        before = harness.resident_bytes(server.process) / 2**20
        reloading = under_load(server, options.clients, reload)
        peak = int((process / "status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
        time.sleep(0.1)  # a request is counted after its response
        metrics = server.send("GET", "/metrics")[2].decode()
        durations = [float(seconds) for seconds in re.findall(r"reloaded after ([\d.]+) s", server.log())]
    statuses = dict(re.findall(r'requests_total{route="/v1/systemone",status="(\d+)"} (\d+)', metrics))
    head = ["", "Answers", "Errors", "Answers/s", "Median ms", "Slowest ms"]
    print_table([head, row("No reload", floor), row(f"{options.reloads} reloads", reloading)])
    print(f"Requests by status, as the server counted them: {statuses}", *reloading.errors[:5], sep="\n")
    print(f"A reload takes a median {statistics.median(durations):.1f} s")
    print(f"Resident MiB: {before:.0f} before, {peak:.0f} at the peak; after each reload:", *map(round, memory))
    print(f"Open files: {files[0]} after the first, {files[-1]} after the last; threads: {threads[0]}, {threads[-1]}")
    answered = len(floor.latencies) + len(reloading.latencies)
    targets = {
        "no request is lost": not floor.errors + reloading.errors and statuses == {"200": str(answered)},
        "memory stays flat": max(memory) <= FLAT * before,
        "no file or thread is left": min(files[-3:]) <= files[0] and min(threads[-3:]) <= threads[0],
    }
    for target, is_met in targets.items():
        print("met   " if is_met else "MISSED", target)
    sys.exit(0 if all(targets.values()) else 1)


if __name__ == "__main__":
    main()

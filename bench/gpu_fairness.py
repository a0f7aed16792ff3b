#!/usr/bin/env python3
"""Short requests beside prompts of 16,000 tokens on the 4B decoder, on a GPU, at the server's default flags.

Two clients send long prompts without a pause, so the GPU is always busy. A third sends a short request at random times.
The weights are seeded and random, and every state is new. The exit status is 1 if the median short request takes over
20 ms, or if the long prompts lose over a tenth of their rate.
"""

import argparse
import http.client
import json
import random
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from common import harness, print_table, write_checkpoint
from references.samples import words

MAX_SHORT_MS, MAX_LOSS = 20, 0.1
SHORT_TOKENS, LONG_CLIENTS = 139, 2


class Client:
    def __init__(self, server: Any, tokens: int, seed: int) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", server.port)
        self.random = random.Random(seed)
        self.last_end = 0.0
        self.tail = words(self.random, 1)
        overhead = self.ask()
        self.tail = words(self.random, max(tokens - overhead, 0) + 1)

    def ask(self) -> int:
        """Returns the prompt's tokens. The state starts with new words, so the prefix cache cannot help."""
        state = f"{words(self.random, 8)} {self.tail}"
        body = {"state": state, "questions": {"q": {"type": "noul", "instructions": "Is this urgent?"}}}
        self.connection.request("POST", "/v1/systemone", json.dumps(body))
        response = self.connection.getresponse()
        answer = json.loads(response.read())
        self.last_end = time.perf_counter()
        if response.status != 200:
            raise RuntimeError(answer)
        return int(answer["usage"]["input_tokens"])

    def time_one(self) -> float:
        start = time.perf_counter()
        self.ask()
        return 1000 * (time.perf_counter() - start)


def measure(longs: list[Client], short: Client, rate: float, seconds: float) -> tuple[float, list[float]]:
    """Returns the long prompts' tokens a second, and the short requests' times. Every prompt that starts is counted."""
    stop = threading.Event()

    def keep_asking(client: Client) -> int:
        tokens = 0
        while not stop.is_set():
            tokens += client.ask()
        return tokens

    times = []
    start = time.perf_counter()
    with ThreadPoolExecutor(len(longs)) as pool:
        counts = [pool.submit(keep_asking, client) for client in longs]
        try:
            due = start
            while rate == 0 and time.perf_counter() < start + seconds:
                time.sleep(0.01)
            while rate > 0 and not all(count.done() for count in counts):
                due += short.random.uniform(0.5, 1.5) / rate
                time.sleep(max(due - time.perf_counter(), 0))
                if due > start + seconds:
                    stop.set()
                if not all(count.done() for count in counts):
                    times.append(short.time_one())
        finally:
            stop.set()
        tokens = sum(count.result() for count in counts)
    return tokens / (max(client.last_end for client in longs) - start), times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", type=Path, help="a folder to use, instead of writing a random one")
    parser.add_argument("--tokens", type=int, default=16000, help="of a long prompt")
    parser.add_argument("--rates", type=float, nargs="+", default=[5], help="short requests a second")
    parser.add_argument("--seconds", type=float, default=20, help="at each rate, and half of that without any")
    options = parser.parse_args()
    rows = [["Short requests a second", "Median, ms", "p90, ms", "Slowest, ms", "First, ms", "Long tokens a second"]]
    is_met = True
    with (
        tempfile.TemporaryDirectory() as scratch,
        harness.serve(options.checkpoint or write_checkpoint("decider-4b", Path(scratch))) as server,
    ):
        short = Client(server, SHORT_TOKENS, 0)
        longs = [Client(server, options.tokens, 1 + seed) for seed in range(LONG_CLIENTS)]
        idle = statistics.median(short.time_one() for _ in range(21))
        print(f"{short.ask()} tokens take {idle:.1f} ms on an idle server; a long prompt has {longs[0].ask()}\n")
        alone, _ = measure(longs, short, 0, options.seconds / 2)
        rows.append(["0", "", "", "", "", f"{alone:,.0f}"])
        for rate in options.rates:
            beside, (first, *times) = measure(longs, short, rate, options.seconds)
            p90 = statistics.quantiles(times, n=10, method="inclusive")[-1]
            figures = [statistics.median(times), p90, max(times), first]
            loss = 1 - beside / alone
            rows.append([f"{rate:g}", *(f"{each:.1f}" for each in figures), f"{beside:,.0f} ({-loss:+.1%})"])
            is_met &= figures[0] <= MAX_SHORT_MS and loss <= MAX_LOSS
    print_table(rows)
    print("Every target is met." if is_met else "Missed a target.")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())

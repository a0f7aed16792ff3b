#!/usr/bin/env python3
"""The server at its default flags, used through the official SDK at its defaults: a timeout of 10 s and two retries.

`overload` offers a multiple of the server's capacity, and counts the answers that reach the callers. `encoder` and
`decoder` time short requests beside one heavy client. The exit status is 1 if a target is missed.
"""

import argparse
import asyncio
import contextlib
import json
import os
import random
import statistics
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import typesafe_sdk as sdk
from common import WORDS, harness, print_table, write_checkpoint
from references.pictures import file_of, picture
from typesafe_sdk.constants import DEFAULT_TIMEOUT

ENCODER, DECODER = "modernbert-base", "qwen3.5-0.8b"
MIN_SHARE_OF_CAPACITY, MAX_TIMES_IDLE = 0.85, 8
OVERLOAD_WORDS, SHORT_WORDS = 150, 20
CALLS_PER_CLIENT = 16  # far fewer than the 100 connections of a client's pool, so that no call waits for the pool
RANDOM = random.Random(0)


def text(words: int) -> str:
    return " ".join(RANDOM.choices(WORDS, k=words))


def questions(count: int = 1) -> dict[str, Any]:
    choice = {"type": "choice", "criteria": {"yes": None, "no": None}}
    return {f"q{index}": {**choice, "instructions": f"Is this of level {index}?"} for index in range(count)}


@contextlib.contextmanager
def serve_on_other_cores(model: str) -> Iterator[Any]:
    """Keeps one core for the clients, since hundreds of SDK calls a second would otherwise take the server's time."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[1:] or cores)
    try:
        with harness.serve(model) as server:
            os.sched_setaffinity(0, cores[:1])
            yield server
    finally:
        os.sched_setaffinity(0, cores)


class Callers:
    """Any number of simultaneous SDK calls, and what became of them."""

    def __init__(self, url: str, question_count: int, timeout: float | None = None) -> None:
        self.url = url
        self.questions = questions(question_count)
        self.timeout = timeout
        self.clients: list[sdk.AsyncTypeSafeClient] = []
        self.free: list[sdk.AsyncTypeSafeClient] = []  # each client once for each call that it may still take
        self.answer_times: list[float] = []
        self.failures: Counter[str] = Counter()

    async def call(self) -> None:
        if not self.free:
            self.clients.append(sdk.AsyncTypeSafeClient(api_key="any", base_url=self.url, timeout=self.timeout))
            self.free += self.clients[-1:] * CALLS_PER_CLIENT
        client = self.free.pop()
        try:
            await client.system_one(state=text(OVERLOAD_WORDS), questions=self.questions)
            self.answer_times.append(time.monotonic())
        except sdk.TypeSafeError as error:
            self.failures[str(getattr(error, "status", type(error).__name__))] += 1
        self.free.append(client)

    async def closed_loop(self, workers: int) -> None:
        async def work() -> None:
            await asyncio.sleep(RANDOM.random())
            while True:
                await self.call()

        await asyncio.gather(*(work() for _ in range(workers)))

    async def random_arrivals(self, rate: float) -> None:
        async with asyncio.TaskGroup() as tasks:
            due = time.monotonic()
            while True:
                due += RANDOM.expovariate(rate)
                await asyncio.sleep(due - time.monotonic())
                tasks.create_task(self.call())

    async def run(self, load: Awaitable[None], seconds: float, settling_seconds: float) -> float:
        """Returns the answers a second after the load has settled."""
        start = time.monotonic()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(load, seconds)
        for client in self.clients:
            await client.aclose()
        return steady_rate(self.answer_times, start + settling_seconds, start + seconds)


def steady_rate(times: list[float], start: float, end: float) -> float:
    """A pass gives several answers at once, so the count runs from the end of one pass to the end of another."""
    longest_pass, spread = 1.5, 0.1
    first = next((moment for moment in times if start <= moment <= start + longest_pass), start)
    last = next((moment for moment in reversed(times) if end - longest_pass <= moment <= end), end)
    first = max([first, *(moment for moment in times if first <= moment <= first + spread)])
    return sum(first < moment <= last for moment in times) / (last - first)


async def measure_capacity(server: Any, question_count: int) -> float:
    callers = Callers(server.url, question_count)
    return await callers.run(callers.closed_loop(max(12 // question_count, 2)), 8, 1)


async def overload(options: argparse.Namespace) -> bool:
    """N times capacity is N times the arrivals, or the workers, that the server can answer within their timeout."""
    timeout = options.timeout or DEFAULT_TIMEOUT
    results = []
    with serve_on_other_cores(options.encoder) as server:
        capacity = await measure_capacity(server, options.questions)
        for factor in options.factors:
            for kind in ("closed loop", "random arrivals"):
                server.wait_until(lambda: server.metric("onepass_queue_requests") == 0)
                callers = Callers(server.url, options.questions, options.timeout)
                if kind == "closed loop":
                    load = callers.closed_loop(round(factor * capacity * timeout))
                else:
                    load = callers.random_arrivals(factor * capacity)
                timed_out = asyncio.create_task(count_hang_ups(server, options.seconds - 0.5))
                rate = await callers.run(load, options.seconds, max(timeout, options.seconds / 3))
                failures = ", ".join(f"{count} x {name}" for name, count in callers.failures.items()) or "none"
                results.append((rate, [kind, f"{factor:g}", failures, str(await timed_out)]))

    # A shared machine's speed varies, so the loads are held against the best rate that was seen at any time.
    best = max(capacity, *(rate for rate, _ in results))
    print(f"{options.encoder}, {options.questions} x {OVERLOAD_WORDS} words")
    print(f"Answers a second: {capacity:.2f} without overload, and {best:.2f} at best, which counts as capacity\n")
    names = ["Load", "Times capacity", "Failed calls", "Attempts timed out", "Answers a second", "Of capacity"]
    print_table([names, *([*row, f"{rate:.2f}", f"{rate / best:.0%}"] for rate, row in results)])
    return all(rate >= MIN_SHARE_OF_CAPACITY * best for rate, _ in results)


async def count_hang_ups(server: Any, seconds: float) -> int:
    series = 'onepass_errors_total{type="cancelled"}'
    before = server.metric(series)
    await asyncio.sleep(seconds)
    return int(await asyncio.to_thread(server.metric, series) - before)


def heavy_clients(
    server: Any, client: sdk.AsyncTypeSafeClient, batch_words: int
) -> dict[str, Callable[[], Awaitable[object]]]:
    """Each makes one call. They take longer than the SDK's timeout, so their callers have raised it."""

    def send_batch() -> None:
        body = json.dumps({"states": [text(batch_words) for _ in range(64)], "questions": questions()})
        status, _, response = server.send("POST", "/v1/systemone/batch", body)
        if status != 200:
            raise RuntimeError(response.decode())

    def ask(state: Any) -> Awaitable[object]:
        return client.system_one(state=state, questions=questions(), timeout=120, retry=sdk.RetryPolicy(max_retries=0))

    screen = file_of(picture(1920, 1080))
    return {
        "a batch of 64 states": lambda: asyncio.to_thread(send_batch),
        "a state of 4,000 words": lambda: ask(text(4000)),
        "an image of 1920 x 1080": lambda: ask({"screen": sdk.Image(screen)}),
    }


async def time_short_request(client: sdk.AsyncTypeSafeClient) -> float:
    """In milliseconds, with any retries."""
    start = time.monotonic()
    with contextlib.suppress(sdk.TypeSafeError):
        await client.system_one(state=text(SHORT_WORDS), questions=questions())
        return 1000 * (time.monotonic() - start)
    return float("inf")


async def fairness(model: object, batch_words: int, kinds: int) -> bool:
    """The slowest short request must meet the target, and not only the median."""
    rows = [["Beside", "Its time, s", "Short requests", "Idle, ms", "Median, ms", "Slowest, ms", "Times idle"]]
    ratios = []
    with harness.serve(model) as server:
        async with sdk.AsyncTypeSafeClient(api_key="any", base_url=server.url) as client:
            idle = statistics.median([await time_short_request(client) for _ in range(11)])
            for name, call in list(heavy_clients(server, client, batch_words).items())[:kinds]:
                start = time.monotonic()
                heavy = asyncio.ensure_future(call())
                times = []
                while not (await asyncio.wait([heavy], timeout=RANDOM.uniform(0, 8e-3 * idle)))[0]:
                    times.append(await time_short_request(client))
                await heavy
                ratios.append(max(times) / idle)
                figures = [time.monotonic() - start, len(times), idle, statistics.median(times), max(times)]
                rows.append([name, *(f"{each:.0f}" for each in figures), f"{ratios[-1]:.1f}"])
    print(f"{model}, short requests of {SHORT_WORDS} words\n")
    print_table(rows)
    return max(ratios) <= MAX_TIMES_IDLE


async def encoder(options: argparse.Namespace) -> bool:
    return await fairness(options.encoder, batch_words=150, kinds=2)


async def decoder(options: argparse.Namespace) -> bool:
    """The batch's states are short, so that two cores can answer it within the default deadline."""
    folder = options.decoder or write_checkpoint(DECODER, harness.BINARY.parent / "bench")
    return await fairness(folder, batch_words=20, kinds=3)


def main() -> int:
    checks = {check.__name__: check for check in (overload, encoder, decoder)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"{', '.join(checks)}; by default all")
    parser.add_argument("--factors", type=float, nargs="+", default=[2, 6, 20], help="multiples of capacity")
    parser.add_argument("--seconds", type=float, default=40, help="of each load; its first third is not counted")
    parser.add_argument("--questions", type=int, default=3, help="in each request under overload")
    parser.add_argument("--timeout", type=float, help="for the SDK under overload. The server is not told of it")
    parser.add_argument("--encoder", default=ENCODER)
    parser.add_argument("--decoder", help=f"a folder to use, instead of writing a random {DECODER}")
    options = parser.parse_args()
    if not set(options.checks) <= set(checks):
        parser.error(f"the checks are {', '.join(checks)}")
    missed = [name for name in options.checks or checks if not asyncio.run(checks[name](options))]
    print(f"Missed a target: {', '.join(missed)}" if missed else "Every target is met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""The server under overload, over a long run, after hang-ups and on hostile input. A missed target exits with 1."""

import argparse
import asyncio
import base64
import gzip
import json
import random
import resource
import statistics
import struct
import subprocess
import sys
import time
import zlib
from collections import Counter
from collections.abc import Callable
from typing import Any

from common import WORDS
from service_client import Response, Server, get, post, serve, tiny_checkpoint

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

REAL_MODEL, REAL_LAYERS = "modernbert-base", 22
RANDOM = random.Random(0)
missed: list[str] = []


def report(name: str, figure: str, is_met: bool = True) -> None:
    print(f"{'    ' if is_met else 'MISS'} {name}: {figure}", flush=True)
    if not is_met:
        missed.append(name)


def text(words: int) -> str:
    return " ".join(RANDOM.choices(WORDS, k=words))


def request(words: int, questions: int = 1, **fields: Any) -> dict[str, Any]:
    kinds: list[dict[str, Any]] = [
        {"type": "choice", "criteria": ["billing", "shipping", "sales"]},
        {"type": "score", "criteria": ["low", "high"]},
    ]
    asked = {f"q{i}": {"instructions": text(4), **kinds[i % len(kinds)]} for i in range(questions)}
    return {"state": text(words), "questions": asked, **fields}


async def measure_capacity(server: Server, requests: list[bytes], seconds: float) -> float:
    """Answers a second for 16 clients that each wait for theirs. All that they start is finished and counted."""
    start = time.monotonic()

    async def client() -> int:
        count = 0
        while time.monotonic() < start + seconds:
            count += (await server.send(RANDOM.choice(requests))).status == 200
        return count

    return sum(await asyncio.gather(*(client() for _ in range(16)))) / (time.monotonic() - start)


async def flood(server: Server, words: int, seconds: float) -> None:
    # An encoder caches nothing, so a repeated request is as much work as a new one.
    requests = [post(request(words)) for _ in range(24)]
    expected = {sent: (await server.send(sent)).body for sent in requests}
    capacity = await measure_capacity(server, requests, seconds / 5)
    start = time.monotonic()
    health: list[Response] = []
    memory: list[float] = []

    async def watch() -> None:
        while time.monotonic() < start + seconds:
            health.append(await server.send(get("/health"), is_pooled=False))
            memory.append(server.memory())
            await asyncio.sleep(0.05)

    outcomes: Counter[str] = Counter()
    refusals: list[float] = []

    async def ask(sent: bytes) -> None:
        try:
            response = await server.send(sent)
        except (OSError, EOFError):
            outcomes["broken"] += 1
            return
        outcomes["wrong" if response.status == 200 and response.body != expected[sent] else str(response.status)] += 1
        outcomes["in time"] += response.status == 200 and response.end <= start + seconds
        if response.status == 529:
            refusals.append(response.seconds)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(watch())
        due = start
        while (due := due + RANDOM.expovariate(10 * capacity)) < start + seconds:
            await asyncio.sleep(due - time.monotonic())
            tasks.create_task(ask(RANDOM.choice(requests)))
    rate = outcomes.pop("in time") / seconds
    report("offered", f"{outcomes.total() / seconds:.0f}/s for {seconds:.0f} s; capacity is {capacity:.1f}/s")
    report("responses", str(dict(outcomes)), set(outcomes) == {"200", "529"})
    report("529s", f"median {1000 * statistics.median(refusals or [0]):.1f} ms")
    report("answers", f"{rate:.1f}/s, {rate / capacity:.0%} of capacity", rate >= 0.85 * capacity)
    slowest = max(response.seconds for response in health)
    is_healthy = all(response.status == 200 for response in health)
    report("/health", f"slowest of {len(health)}: {1000 * slowest:.1f} ms", is_healthy and slowest <= 0.05)
    early, late = max(memory[: len(memory) // 3]), max(memory[len(memory) // 3 :])
    report("memory", f"peak {early:.1f} MiB in the first third, {late:.1f} MiB after", late <= 1.05 * early)


async def overload(options: argparse.Namespace) -> None:
    """The queue fills first."""
    async with serve(REAL_MODEL, "--deadline", options.seconds) as server:
        await flood(server, 100, options.seconds)


async def overload_fast(options: argparse.Namespace) -> None:
    """With a model as quick as this, the connections run out first."""
    async with serve(tiny_checkpoint("laya"), "--threads", 1, "--deadline", options.seconds) as server:
        await flood(server, 400, options.seconds)


def mixed_request() -> tuple[bytes, int]:
    """And the status that it should get."""
    draw = RANDOM.random()
    body = request(RANDOM.choice([3, 10, 30]), RANDOM.choice([1, 1, 3]))
    data = json.dumps(body).encode()
    question = {"type": "predicate", "instructions": text(4)}
    kinds: list[tuple[float, Callable[[], tuple[bytes, int]]]] = [
        (0.10, lambda: (post(gzip.compress(data), headers="Content-Encoding: gzip\r\n"), 200)),
        (0.20, lambda: (post(zstd.compress(data), headers="Content-Encoding: zstd\r\n"), 200)),
        (0.25, lambda: (post({**body, "states": [text(5), text(9)]}, "/v1/systemone/batch"), 200)),
        (0.35, lambda: (post({"input": text(10), "questions": [question]}, "/v1/decisions"), 200)),
        (0.40, lambda: (post(request(10, model="decider-2b")), 200)),
        (0.41, lambda: (post(request(400)), 200)),
        (0.46, lambda: (post(data[:-9]), 422)),
        (0.48, lambda: (post(request(2000)), 400)),
        (0.50, lambda: (get("/metrics"), 200)),
    ]
    return next((make() for bound, make in kinds if draw < bound), (post(data), 200))


async def send_mixed(server: Server, count: int) -> None:
    async def client() -> None:
        for _ in range(count // 8):
            sent, status = mixed_request()
            response = await server.send(sent, is_pooled=RANDOM.random() > 0.1)
            if response.status != status:
                sys.exit(f"expected {status}, and got {response}")

    await asyncio.gather(*(client() for _ in range(8)))


async def soak(options: argparse.Namespace) -> None:
    """Latency is taken in turns with a second server that has had only 1,000 requests, so both meet the same noise."""
    arguments = (tiny_checkpoint("laya"), tiny_checkpoint("decider-2b"), "--cache-size", "8M", "--deadline", 3600)
    async with serve(*arguments) as old, serve(*arguments) as young:
        await send_mixed(young, 1000)
        young.close_idle()  # before the server does
        await send_mixed(old, 1000)
        before = old.memory()
        await send_mixed(old, options.requests // 2 - 1000)
        huge = post(request(300, 1024, ignored=[text(5) for _ in range(900_000)]))
        response = await old.send(huge)
        report("huge", f"{len(huge) >> 20} MiB, 1,024 questions: {response.status}", response.status == 200)
        old.close_idle()
        await send_mixed(old, options.requests // 2)
        after = old.memory()
        figure = f"{before:.1f} MiB after 1,000, {after:.1f} MiB after {options.requests:,}"
        report("memory", f"{figure} (peak {old.memory('VmHWM'):.0f} MiB)", after <= 1.05 * before)
        times: dict[int, list[float]] = {young.pid: [], old.pid: []}
        for _ in range(1000):
            sent = post(request(30))
            for server in RANDOM.sample([young, old], 2):
                times[server.pid].append((await server.send(sent)).seconds)
                await asyncio.sleep(0.003)  # until its threads have stopped spinning
        first, last = (1000 * statistics.median(each) for each in times.values())
        report("latency", f"median {first:.3f} ms after 1,000, {last:.3f} ms after all", last <= 1.05 * first)


async def hangups(options: argparse.Namespace) -> None:
    async with serve(REAL_MODEL, "--deadline", 3600) as server:
        idle = statistics.median([(await server.send(post(request(30)))).seconds for _ in range(15)])
        layer = statistics.median([(await server.send(post(request(1500)))).seconds for _ in range(3)]) / REAL_LAYERS
        times = []
        for _ in range(8):
            connections = [await server.connect() for _ in range(50)]
            for _, writer in connections:
                writer.write(post(request(1500)))
            while await server.metric("onepass_queue_requests") < 50:
                await asyncio.sleep(0.01)
            await asyncio.sleep(RANDOM.random() / 2)
            for _, writer in connections:
                writer.transport.abort()
            await asyncio.sleep(0)
            response = await server.send(post(request(30)))
            times.append(response.seconds if response.status == 200 else float("inf"))
        report("idle", f"a short request {1000 * idle:.0f} ms; a long one's layer {1000 * layer:.0f} ms")
        figure = f"median {1000 * statistics.median(times):.0f} ms, slowest of {len(times)} {1000 * max(times):.0f} ms"
        report(
            "after 50 hang-ups", f"{figure}; allowed {1000 * (2 * idle + layer):.0f} ms", max(times) <= 2 * idle + layer
        )


def png_header(side: int) -> str:
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(b"\0"), b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(framed)).decode()


async def hostile(options: argparse.Namespace) -> None:
    key = "Authorization: Bearer key\r\n"
    zeros = bytes(64 << 20)
    cases = {
        "gzip of 1 GiB": (post(gzip.compress(zeros) * 16, headers=key + "Content-Encoding: gzip\r\n"), 413),
        "zstd of 1 GiB": (post(zstd.compress(zeros) * 16, headers=key + "Content-Encoding: zstd\r\n"), 413),
        "50,000 open brackets": (post(b'{"state":' + b"[" * 50_000, headers=key), 422),
        "100,000 x 100,000 PNG": (post(request(5, images=[png_header(100_000)]), headers=key), 422),
        "non-ASCII token": (post(request(5), headers="Authorization: Bearer kéy🙂\r\n"), 401),
    }
    async with serve(tiny_checkpoint("qwen3.5-0.8b"), "--api-key", "key", "--cache-size", 0) as server:
        cap = int(server.memory("VmData") + 128) << 20
        resource.prlimit(server.pid, resource.RLIMIT_DATA, (cap, cap))
        report("cap", f"RLIMIT_DATA at {cap >> 20} MiB, 128 MiB above the idle server's")
        for name, (sent, status) in cases.items():
            responses = [await server.send(sent) for _ in range(10)]
            slowest = max(response.seconds for response in responses)
            is_met = {response.status for response in responses} == {status} and slowest <= 0.1
            report(name, f"{responses[0].status}, slowest of 10: {1000 * slowest:.1f} ms {responses[0].body!r}", is_met)
        status = (await server.send(post(request(5), headers=key))).status
        report("a request afterwards", str(status), status == 200)


def main() -> None:
    checks = {check.__name__: check for check in (overload, overload_fast, soak, hangups, hostile)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"{', '.join(checks)}; by default all")
    parser.add_argument("--seconds", type=float, default=60, help="of overload, and the server's deadline then")
    parser.add_argument("--requests", type=int, default=100_000, help="in the long run")
    options = parser.parse_args()
    if not set(options.checks) <= set(checks):
        parser.error(f"the checks are {', '.join(checks)}")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print(subprocess.getoutput("lscpu | grep -E '^(Model name|CPU.s.):'"))
    for name in options.checks or checks:
        print(f"== {name}")
        asyncio.run(checks[name](options))
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()

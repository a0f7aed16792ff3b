#!/usr/bin/env python3
"""Where a request's time goes on the GPU, kernel by kernel, as libonepass really runs it.

Kernels overlap, so each is charged the time from the end of the one before it, or from its start, to its own end.
"""

import argparse
import collections
import importlib
import os
import random
import re
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch
from common import ROOT, Json, harness
from gpu_images import request_for
from vela_requests import request_writer

REQUESTS, WARM_UPS = 5, 6


def open_session(model: str, precision: str = "default") -> Any:
    sys.path.insert(0, str(ROOT / "python"))
    os.environ["ONEPASS_LIBRARY"] = str(harness.BINARY.parent / "libonepass.so")
    return importlib.import_module("onepass").Session(model, device="cuda", precision=precision)


def text_requests(session: Any, tokens: int) -> list[Json]:
    question = {"type": "choice", "instructions": "Topic", "criteria": ["order", "card", "money", "other"]}
    write = request_writer(session.send, {"q": question}, tokens)
    return [write() for _ in range(WARM_UPS + REQUESTS)]


def image_requests(folder: Path, size: str) -> list[Json]:
    rng = random.Random(0)
    paths = sorted(folder.glob(f"{size}-*.png"))[: WARM_UPS + REQUESTS]
    return [request_for(size, path.read_bytes(), rng) for path in paths]


def report(kernels: list[Any]) -> None:
    times = collections.defaultdict(list)
    previous = ""
    end = 0.0
    for kernel in sorted(kernels, key=lambda kernel: kernel.time_range.end):
        name = re.sub(r"void |\(anonymous namespace\)::|\(\w+\)(?=\d)|shape|\([\w ,*:]+\)$| ", "", kernel.name)[:40]
        end = max(end, kernel.time_range.start)  # the profiler makes the device wait for each graph
        # The same GEMM kernel serves several matrices, which the kernel before tells apart.
        times[name, previous if name.startswith("gemm_kernel") else ""].append(kernel.time_range.end - end)
        previous, end = name, kernel.time_range.end
    total = sum(map(sum, times.values()))
    print(f"{total / REQUESTS:8.0f} us on the device")
    for (name, previous), charged in sorted(times.items(), key=lambda item: -sum(item[1])):
        if sum(charged) > total / 400:
            print(
                f"{sum(charged) / REQUESTS:8.0f} = {len(charged) // REQUESTS:3} x {statistics.mean(charged):6.1f}"
                f"  {name}{previous and ' after '}{previous}"
            )


def profile(session: Any, requests: list[Json]) -> None:
    seconds = []
    for request in requests[:WARM_UPS]:
        start = time.perf_counter()
        tokens = session.send(request)["usage"]["input_tokens"]
        seconds.append(time.perf_counter() - start)
    print(f"\n{1e6 * statistics.median(seconds):8.0f} us for {tokens} tokens")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
        for request in requests[WARM_UPS:]:
            session.send(request)
    report([event for event in trace.events() or [] if event.device_type == torch.autograd.DeviceType.CUDA])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("tokens", type=int, nargs="*", help="in a request of one question")
    parser.add_argument("--precision", choices=["default", "fp8"], default="default")
    parser.add_argument("--screenshots", type=Path, help="also gpu_images.py's request, on what screenshots.py wrote")
    parser.add_argument("--size", choices=["4b", "27b"], default="4b", help="whose screenshots and request")
    options = parser.parse_args()
    with open_session(options.model, options.precision) as session:
        for tokens in options.tokens:
            profile(session, text_requests(session, tokens))
        if options.screenshots:
            profile(session, image_requests(options.screenshots, options.size))


if __name__ == "__main__":
    main()

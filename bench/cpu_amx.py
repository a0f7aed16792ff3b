#!/usr/bin/env python3
"""onepass on AMX beside PyTorch in BF16, which uses it too, at Laya's and Decider-0.8B's real sizes on random weights.

onepass is timed through HTTP, and PyTorch on the network alone. The exit status is 1 if onepass is the slower at any
size, or further than 0.01 from PyTorch in FP32.
"""

import argparse
import contextlib
import json
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from common import Json, harness, print_table
from cpu_common import Writer, real_size_checkpoint
from cpu_decoder_peers import TransformersDecider
from cpu_engines import Onepass, keep_open
from references.laya_torch import LayaTorch
from references.samples import largest_difference, probabilities_of

PEER, TOLERANCE = "PyTorch BF16", 0.01
SPIN_SECONDS = 0.3  # for which PyTorch's threads keep their cores after their work

# Readies a request, untimed, and returns what computes its probabilities.
Network = Callable[[Json], Callable[[], list[float]]]


def load_laya(folder: Path, dtype: str, threads: int) -> Network:
    torch.set_num_threads(threads)
    laya = LayaTorch(folder)
    laya.network.to(getattr(torch, dtype))

    def ready(request: Json) -> Callable[[], list[float]]:
        (row,) = json.loads(harness.run("inspect", folder, "--rows", input=json.dumps(request)).stdout)["rows"]
        return partial(laya.probabilities, row["ids"], row["reads"], row["tag"])

    return ready


def load_decider(folder: Path, dtype: str, threads: int) -> Network:
    decider = TransformersDecider(dtype, folder, threads)
    return lambda request: lambda: list(decider.predict(**request)["answers"]["q0"]["probabilities"].values())


MODELS = {
    "laya": (load_laya, "tokenizer/tokenizer.json", [64, 128, 512]),
    "decider-0.8b": (load_decider, "tokenizer.json", [512]),
}


def measure(engines: list[Onepass], peer: Network, exact: Network, requests: list[Json]) -> list[tuple[float, float]]:
    """For each engine and then the peer: the median seconds, and the difference on the request that warms them up."""
    seconds = defaultdict(list)
    answers: dict[str, list[list[float]]] = {}
    for request in requests:
        for engine in engines:
            response, taken = engine.ask(request)
            seconds[engine.name].append(taken)
            answers.setdefault(engine.name, probabilities_of(response))
        work, start = peer(request), time.perf_counter()
        answers.setdefault(PEER, [work()])
        seconds[PEER].append(time.perf_counter() - start)
        time.sleep(SPIN_SECONDS)
    expected = [exact(requests[0])()]
    time.sleep(SPIN_SECONDS)
    return [(statistics.median(seconds[name][1:]), largest_difference(answers[name], expected)) for name in seconds]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--isa", default="amx", help="another one, to try the script where there is no AMX")
    parser.add_argument("--threads", type=int, default=16, metavar="N")
    parser.add_argument("--rounds", type=int, default=5, metavar="N")
    options = parser.parse_args()
    isas = [options.isa, "avx512"]
    rows, is_met = [["Milliseconds (largest change in a probability)", *(f"onepass {isa}" for isa in isas), PEER]], True
    for name, (load, tokenizer, sizes) in MODELS.items():
        folder = real_size_checkpoint(harness.BINARY.parent, name)
        writer = Writer(folder / tokenizer)
        peer, exact = (load(folder, dtype, options.threads) for dtype in ("bfloat16", "float32"))
        with contextlib.ExitStack() as stack:
            threads = ["--threads", str(options.threads)]
            engines = [Onepass(isa, harness.BINARY, folder, ["--isa", isa, *threads]) for isa in isas]
            for engine in engines:
                keep_open(stack, engine)
            frame = engines[0].ask(writer.request(1))[0]["usage"]["input_tokens"] - 1
            for tokens in sizes:
                requests = [writer.request(tokens - frame) for _ in range(options.rounds + 1)]
                results = measure(engines, peer, exact, requests)
                rows.append([f"{name}, {tokens} tokens", *(f"{1e3 * taken:.1f} ({off:.4f})" for taken, off in results)])
                is_met &= results[0][0] < results[-1][0] and results[0][1] <= TOLERANCE
    print(f"{options.threads} threads; median of {options.rounds}\n")
    print_table(rows)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Times onepass on the CPU beside llama.cpp and PyTorch, at a decoder's real size, on random weights.

For Decider-0.8B it also times the prefix cache. For the dense Qwen3-0.6B, the exit status is 1 if onepass is not twice
as fast as the fastest peer. The first run writes the checkpoint and two GGUF files (4.5 GB) under the build folder.
"""

import argparse
import contextlib
import json
import shutil
import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from common import ROOT, Json, print_table, write_dense_decider
from cpu_common import (
    Writer,
    build_programs,
    largest_difference,
    measure_peak,
    read_into_cache,
    real_size_checkpoint,
)
from cpu_decoder_peers import TransformersDecider, time_llama, write_gguf
from cpu_engines import Engine, Onepass, Peer, keep_open

HYBRID, DENSE = "decider-0.8b", "qwen3-0.6b"
DENSE_TARGET = 2.0
TOKENS = 512
STATE_TOKENS, ADDED_TOKENS = 4000, 100
DEFAULT, EXACT, REFERENCE = "onepass", "onepass f32", "PyTorch FP32"
COLD = f"A new state of {STATE_TOKENS:,} tokens"
KNOWN = "A new question on that state"
LONGER = f"That state with {ADDED_TOKENS} more tokens"


@dataclass
class Results:
    prompt: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))  # seconds, by engine
    cache: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))  # seconds, by kind of request
    difference: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # from the reference's answers
    llama_build: str = ""


@dataclass
class Llama:
    program: str
    files: dict[str, Path]  # by the engine's name
    threads: int


def prepare_ggufs(folder: Path) -> dict[str, Path]:
    files = {dtype: folder.with_name(f"{folder.name}-{dtype}.gguf") for dtype in ("F16", "BF16")}
    for dtype, path in files.items():
        if not path.exists():
            write_gguf(path, folder, dtype)
    return {f"llama.cpp {dtype}": path for dtype, path in files.items()}


def time_prompt(results: Results, engines: list[Engine], request: Json) -> None:
    responses = {}
    for engine in engines:
        responses[engine.name], seconds = engine.ask(request)
        results.prompt[engine.name].append(seconds)
        engine.wait_until_idle()
    for name, response in responses.items():
        if response["usage"]["input_tokens"] != TOKENS:
            sys.exit(f"{name} counted {response['usage']['input_tokens']} tokens, not {TOKENS}")
        results.difference[name] = max(results.difference[name], largest_difference(response, responses[REFERENCE]))


def time_llamas(results: Results, llama: Llama) -> None:
    for name, path in llama.files.items():
        details, seconds = time_llama(llama.program, path, TOKENS, llama.threads)
        results.prompt[name].append(seconds)
        results.llama_build = f"{details['build_commit']}, {details['backends']}"


def time_cache(results: Results, engine: Engine, writer: Writer) -> None:
    state = writer.text(STATE_TOKENS)
    for kind, text in ((COLD, state), (KNOWN, state), (LONGER, f"{state} {writer.text(ADDED_TOKENS)}")):
        results.cache[kind].append(engine.ask(writer.about(text))[1])
    engine.wait_until_idle()


def needed_operations(config: Json) -> float:
    """Twice the multiply-adds of the weight GEMMs, without those that cannot change the answer."""
    width = config["hidden_size"]
    queries, keys = (config[f"num_{kind}_heads"] * config["head_dim"] for kind in ("attention", "key_value"))
    if config["model_type"] == "qwen3":
        layers = (2 * queries + 2 * keys + 3 * config["intermediate_size"]) * (config["num_hidden_layers"] - 1)
        return float(2 * TOKENS * width * (layers + 2 * keys))
    values = config["linear_num_value_heads"] * config["linear_value_head_dim"]
    delta_keys = config["linear_num_key_heads"] * config["linear_key_head_dim"]
    mixers = {
        "full_attention": 3 * queries + 2 * keys,
        "linear_attention": 3 * values + 2 * delta_keys + 2 * config["linear_num_value_heads"],
    }
    # The last layer, which is attention, needs only keys and values of all tokens but the last.
    layers = sum(mixers[kind] + 3 * config["intermediate_size"] for kind in config["layer_types"][:-1])
    return float(2 * TOKENS * width * (layers + 2 * keys))


def report(results: Results, engines: list[Engine], folder: Path, peaks: list[Json]) -> float:
    """Returns onepass's speed over the fastest peer's."""
    medians = {name: statistics.median(seconds) for name, seconds in results.prompt.items()}
    best_peer = min(seconds for name, seconds in medians.items() if not name.startswith(DEFAULT))
    peak = max(sample["int16"] for sample in peaks)
    share = needed_operations(json.loads((folder / "config.json").read_text())) / medians[DEFAULT] / peak
    print(
        f"{peaks[0]['isa']}, {peaks[0]['threads']} threads, random weights; llama.cpp {results.llama_build}. "
        f"Peak: {peak / 1e9:.0f} Gop/s in int16, of which onepass reaches {share:.0%}.\n"
    )
    rows = [["Engine", f"{TOKENS} tokens, ms", "Speed over the fastest peer's"]]
    print_table(rows + [[name, f"{time * 1e3:,.0f}", f"{best_peer / time:.2f}"] for name, time in medians.items()])

    if times := {kind: statistics.median(seconds) for kind, seconds in results.cache.items()}:
        rows = [["Request", "onepass, ms", "Of the cold time"]]
        print_table(rows + [[kind, f"{time * 1e3:,.0f}", f"{time / times[COLD]:.1%}"] for kind, time in times.items()])

    rows = [["Engine", "Ready, s", "Peak memory, MB", "Largest change in a probability"]]
    for engine in engines:
        figures = [f"{engine.ready_seconds:.1f}", f"{engine.peak_memory() / 1e6:,.0f}"]
        rows.append([engine.name, *figures, f"{results.difference[engine.name]:.4f}"])
    print_table(rows)
    return best_peer / medians[DEFAULT]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", choices=[HYBRID, DENSE], default=HYBRID)
    parser.add_argument("--build", type=Path, default=ROOT / "build", metavar="DIR", help="a configured build folder")
    parser.add_argument("--llama-bench", default="llama-bench", metavar="PROGRAM", help="default: the one on PATH")
    parser.add_argument("--threads", type=int, metavar="N", help="for every engine (default: onepass's own)")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="timed requests of each kind (default: 3)")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not shutil.which(options.llama_bench):
        parser.error(f"{options.llama_bench} was not found; conda-forge's llama.cpp package has it")
    return options


def main() -> int:
    options = parse_options()
    build = options.build.resolve()
    build_programs(build)
    is_dense = options.model == DENSE
    folder = write_dense_decider(DENSE, build / "bench") if is_dense else real_size_checkpoint(build, HYBRID)
    peaks = [measure_peak(build, None, options.threads)]
    threads = peaks[0]["threads"]
    llama = Llama(options.llama_bench, prepare_ggufs(folder), threads)
    read_into_cache([folder / "model.safetensors", *llama.files.values()])
    writer = Writer(folder / "tokenizer.json")
    flags = ["--threads", str(threads)]

    with contextlib.ExitStack() as stack:
        start = partial(keep_open, stack)
        engines = [
            start(Onepass(DEFAULT, build / "onepass", folder, flags)),
            start(Onepass(EXACT, build / "onepass", folder, [*flags, "--precision", "f32"])),
            start(Onepass("onepass int8", build / "onepass", folder, [*flags, "--precision", "int8"])),
            start(Peer(REFERENCE, partial(TransformersDecider, "float32"), folder, threads)),
        ]
        if "bf16" in Path("/proc/cpuinfo").read_text():  # without such instructions it is several times slower
            engines.append(start(Peer("PyTorch BF16", partial(TransformersDecider, "bfloat16"), folder, threads)))
        state_tokens = TOKENS - engines[0].ask(writer.request(1))[0]["usage"]["input_tokens"] + 1
        time_prompt(Results(), engines, writer.request(state_tokens))  # warms up
        results = Results(prompt=defaultdict(list, {engine.name: [] for engine in engines}))
        for index in range(options.rounds):
            print(f"round {index + 1} of {options.rounds}", file=sys.stderr)
            first = index % len(engines)
            time_prompt(results, engines[first:] + engines[:first], writer.request(state_tokens))
            time_llamas(results, llama)
            if not is_dense:
                time_cache(results, engines[0], writer)
            peaks.append(measure_peak(build, None, threads))
        speed = report(results, engines, folder, peaks)
    return 1 if is_dense and speed < DENSE_TARGET else 0


if __name__ == "__main__":
    sys.exit(main())

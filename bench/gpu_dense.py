#!/usr/bin/env python3
"""A dense decoder's real shape on a GPU at 1,024 tokens, through HTTP, beside its GEMMs alone in the same run.

The weights are seeded and random, and every state is new. The exit status is 1 if the target is missed.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from common import harness, write_dense_decider
from gpu_common import Row, print_rows, query_gpu
from gpu_decoders import time_alone

TOKENS = 1024
MOST_OVER_GEMMS = 1.25


def measure(name: str, parent: Path) -> Row:
    import gpu_peers

    folder = write_dense_decider(name, parent)
    with harness.serve(folder, "--device", "cuda") as server:
        ours = time_alone(server, TOKENS)
    gemms = gpu_peers.time_gemms(gpu_peers.dense_matrices(json.loads((folder / "config.json").read_text())), TOKENS)
    return Row(f"{name}, {TOKENS:,} tokens", ours, "GEMMs alone", gemms, MOST_OVER_GEMMS * gemms)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a folder in which to keep the checkpoint")
    parent = parser.parse_args().keep
    with tempfile.TemporaryDirectory() as scratch:
        row = measure("qwen3-4b", parent or Path(scratch))
    return 0 if print_rows(query_gpu("name"), [row]) else 1


if __name__ == "__main__":
    sys.exit(main())

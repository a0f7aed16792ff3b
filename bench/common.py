"""What all benchmarks share. Importing it puts tools/ and the tests' harness on the path."""

import importlib
import json
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "tools"), str(ROOT / "tests" / "e2e")]
harness = importlib.import_module("harness")  # untyped, as the tests are

Json = dict[str, Any]
WORDS = (ROOT / "tools" / "checkpoints" / "words.txt").read_text().split()


def write_checkpoint(name: str, parent: Path, real_size: bool = True) -> Path:
    """A seeded random one, unless it is there from an earlier run."""
    folder, unfinished = parent / name, parent / f"{name}.part"
    if not folder.exists():
        shutil.rmtree(unfinished, ignore_errors=True)
        size = ["--real-size"] if real_size else []
        subprocess.run([sys.executable, ROOT / "tools" / "make_checkpoint.py", name, unfinished, *size], check=True)
        unfinished.rename(folder)
    return folder


def write_dense_decider(name: str, parent: Path) -> Path:
    """A dense decoder at its real size under Decider's prompt, which a peer can build in a few lines."""
    folder = write_checkpoint(name, parent)
    settings = {"version": name, "temperature": 1.0, "layout": "plain"}
    (folder / "decider_config.json").write_text(json.dumps(settings))
    return folder


def load(server: Any, *flags: object) -> list[Json]:
    """What `onepass bench` reports for each count of clients."""
    result = harness.run("bench", server.url, "--json", *flags)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return list(json.loads(result.stdout)["levels"])


def send_once(server: Any, requests: list[Json], scratch: Path, clients: int, *flags: object) -> Json:
    """Each request once, in order, with no warm-up."""
    path = scratch / "requests.jsonl"
    path.write_text("".join(json.dumps(request) + "\n" for request in requests))
    once = ["--rounds", 1, "--count", len(requests), "--no-warm-up"]
    (level,) = load(server, "--requests", path, "--clients", clients, *once, *flags)
    if level["errors"]:
        sys.exit(f"the server refused requests: {level['errors']}")
    return level


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |")
    print()


def run_all(commands: Iterable[Sequence[str]]) -> int:
    """Each command is a script of this folder and its arguments. Returns the exit status."""
    failed = [
        " ".join(command)
        for command in commands
        if subprocess.run([sys.executable, ROOT / "bench" / command[0], *command[1:]]).returncode != 0
    ]
    if failed:
        print(f"\nFailed, or missed a target: {'; '.join(failed)}")
    return 1 if failed else 0

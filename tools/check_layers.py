#!/usr/bin/env python3
"""Checks the structure of src/, which docs/internals/architecture.md describes.

A folder includes only from itself and from the layers below it. No two modules include each other. No message below
cli/ names a command-line flag, since a C or Python caller has none. Only base/os.c uses what is specific to
Linux or glibc.
"""

import re
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "src"

# From the top down.
LAYERS = [
    "cli",
    "loadgen",
    "dataset",
    "server",
    "client",
    "api",
    "runtime",
    "protocol",
    "models",
    "engine",
    "arch",
    "backends",
    "checkpoint",
    "template",
    "tokenizer",
    "json",
    "image",
    "types",
    "base",
]
# The lowest layer that may use the public header's types.
PUBLIC_HEADER_LAYER = "runtime"

STRING = re.compile(r'//[^\n]*|\'(?:\\.|[^\'\\\n])*\'|"((?:\\.|[^"\\\n])*)"')
# A flag that follows a whole command, as in "onepass eval --fit", means the same to every reader.
# A style attribute may set a CSS variable, which is no flag.
FLAG = re.compile(r"(?<![\w-])(?<!onepass eval )(?<!style=..)--[a-z][a-z-]+")

OS_FILE = SOURCE / "base/os.c"
# The headers under sys/ that macOS and the BSDs have too.
PORTABLE_HEADERS = "file|ioctl|mman|resource|socket|stat|statvfs|time|types|uio|un|utsname|wait"
LINUX_ONLY = re.compile(
    rf"""<(?:linux|asm|gnu)/\w+\.h> | <sys/(?!(?:{PORTABLE_HEADERS})\.h)\w+\.h> | <(?:malloc|link)\.h>
    | "[^"\n]*(?<![\w.])/?(?:proc|sys)/[^"\n]*"
    | \b(?:accept4|copy_file_range|dladdr1|fallocate|getrandom|gettid|madvise|memfd_create|mremap|renameat2
        |sched_[gs]etaffinity|statx|sync_file_range|syscall|pthread_\w+_np)(?=\()
    | \b(?:CLOCK_BOOTTIME|MADV_\w+|MAP_(?:HUGETLB|POPULATE)|MSG_MORE|O_(?:DIRECT|PATH|TMPFILE)|POLLRDHUP|TCP_CORK
        |_SC_LEVEL\w+|__linux__)\b""",
    re.VERBOSE,
)


def includes_of(path: Path) -> list[str]:
    return re.findall(r'^#include "([^"]+)"', path.read_text(), re.MULTILINE)


def upward_includes(path: Path) -> list[str]:
    layer = path.relative_to(SOURCE).parts[0]
    if layer not in LAYERS:
        return [f"{path}: src/{layer} is not a listed layer"]
    allowed = LAYERS[LAYERS.index(layer) :]
    return [
        f"{path}: {layer} may not include {included}"
        for included in includes_of(path)
        if (PUBLIC_HEADER_LAYER if included == "onepass.h" else included.split("/")[0]) not in allowed
    ]


def flags_in_messages(path: Path) -> list[str]:
    if path.relative_to(SOURCE).parts[0] == "cli":
        return []
    return [
        f"{path}: a message names {flag}; use option_name() of base/option_names.h"
        for string in STRING.findall(path.read_text())
        for flag in FLAG.findall(string)
    ]


def linux_outside_os_file(path: Path) -> list[str]:
    if path == OS_FILE:
        return []
    code = STRING.sub(lambda match: "" if match[0].startswith("//") else match[0], path.read_text())
    return [f"{path}: {use} is specific to Linux; put it behind base/os.h" for use in LINUX_ONLY.findall(code)]


def include_cycles(paths: list[Path]) -> list[str]:
    """A module is a header with the source file of the same name."""
    graph: dict[str, set[str]] = {}
    for path in paths:
        module = str(path.relative_to(SOURCE).with_suffix(""))
        graph.setdefault(module, set()).update({name.rpartition(".")[0] for name in includes_of(path)} - {module})
    cycles = []
    while True:
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            cycle = error.args[1]
            cycles.append(f"these modules include each other: {' <- '.join(cycle)}")
            graph[cycle[1]].remove(cycle[0])
        else:
            return cycles


def main() -> int:
    paths = sorted(path for path in SOURCE.rglob("*") if path.suffix in {".c", ".h", ".cu", ".cuh"})
    checks = (upward_includes, flags_in_messages, linux_outside_os_file)
    faults = [fault for path in paths for check in checks for fault in check(path)]
    faults += include_cycles(paths)
    print("\n".join(faults) or f"layers: {len(paths)} files include only downward")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())

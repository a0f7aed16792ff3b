"""Runs the onepass program that the package carries."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these two signals, and the program would inherit that through exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).with_name("onepass"), ["onepass", *sys.argv[1:]])


if __name__ == "__main__":
    main()

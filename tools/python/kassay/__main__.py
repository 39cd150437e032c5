"""The `verify` command: the same program as the native one, with --kernel, --ops and Python's files."""

from __future__ import annotations

import contextlib
import faulthandler
import io
import signal
import sys

from kassay import _core
from kassay._files import Converter
from kassay._kernel import Kernel
from kassay._loading import load_kernels
from kassay._own.ops_file import declare_ops
from kassay._target import Target


def _load(label: str) -> list[Kernel]:
    """Runs in the worker, which is the only process to import the user's code and PyTorch."""
    faulthandler.enable()
    # Standard output may be carrying JSON, and a worker ends with no chance to flush.
    sys.stdout = sys.stderr
    if isinstance(sys.stderr, io.TextIOWrapper):
        sys.stderr.reconfigure(write_through=True)
    return load_kernels(label)


def main() -> int:
    # The program runs in C++, where Python's own handlers would never get their turn.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    with contextlib.closing(Converter()) as convert:
        return _core.run_program(sys.argv[1:], _load, Target, declare_ops, convert)


if __name__ == "__main__":
    sys.exit(main())

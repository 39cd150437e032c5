"""The `verify` command: the same program as the native one, with --kernel."""

from __future__ import annotations

import faulthandler
import io
import signal
import sys

from kassay import _core
from kassay._loading import load_kernels
from kassay._target import Target


def _open_kernel(label: str, device: str, selection: _core.Selection, judging: _core.Judging) -> Target:
    """Runs in the worker, which is the only process to import the user's code and PyTorch."""
    faulthandler.enable()
    # Standard output may be carrying JSON, and a worker ends with no chance to flush.
    sys.stdout = sys.stderr
    if isinstance(sys.stderr, io.TextIOWrapper):
        sys.stderr.reconfigure(write_through=True)
    return Target(label, load_kernels(label), device, selection, judging)


def main() -> int:
    # The program runs in C++, where Python's own handlers would never get their turn.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _core.run_program(sys.argv[1:], _open_kernel)


if __name__ == "__main__":
    sys.exit(main())

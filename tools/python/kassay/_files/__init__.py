"""Files that the core does not read itself. Their own libraries load them, and it gets a copy that it can read.

That happens in another process: the command must fork without PyTorch in it, and a damaged file may crash a
library. That process removes the copies when its input closes, however the command ends.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile

from kassay._core import InputError

# With the caller's path, so that no module comes from the folder of a stranger's files.
_START = "import sys; sys.path[:] = sys.argv[2:]; from kassay._files.copying import serve; serve(sys.argv[1])"


class Converter:
    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._folder = ""
        self._copies: dict[str, str] = {}

    def __call__(self, path: str, max_tensor_bytes: float) -> str:
        if path not in self._copies:
            self._copies[path] = self._ask(os.path.abspath(path), max_tensor_bytes)
        return self._copies[path]

    def _ask(self, path: str, max_tensor_bytes: float) -> str:
        if self._process is None:
            self._folder = tempfile.mkdtemp(prefix="kassay-")
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, self._folder, *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                start_new_session=True,
            )
        assert self._process.stdin and self._process.stdout
        print(json.dumps([path, max_tensor_bytes]), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            shutil.rmtree(self._folder, ignore_errors=True)
            raise InputError("the process that read it died: the file is corrupt, or memory ran out")
        answer = json.loads(line)
        if "refusal" in answer:
            raise InputError(answer["refusal"])
        return str(answer["copy"])

    def close(self) -> None:
        if self._process is not None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=10)

"""Shows that a long check is alive."""

from __future__ import annotations

import sys
import time

_QUIET_SECONDS = 5.0


class Progress:
    """On a terminal it rewrites one line. Elsewhere it adds one now and then."""

    def __init__(self, name: str) -> None:
        self._name, self._start = name, time.monotonic()
        self._next = self._start + _QUIET_SECONDS
        self._on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._trials, self._shown = 0, False

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._shown and self._on_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def tick(self, share: float) -> None:
        """`share` of one evaluation is done."""
        self._trials += share == 0
        if time.monotonic() >= self._next:
            self.say(f"trial {self._trials}, {share:.0%} done")

    def say(self, where: str) -> None:
        now = time.monotonic()
        if now < self._next:
            return
        self._next, self._shown = now + (0.2 if self._on_terminal else 2 * _QUIET_SECONDS), True
        line = f"kassay: judging {self._name}: {where}, {now - self._start:.0f} s"
        print(
            f"\r\x1b[K{line}" if self._on_terminal else line,
            end="" if self._on_terminal else "\n",
            file=sys.stderr,
            flush=True,
        )

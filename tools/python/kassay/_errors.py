"""Exceptions of the user's code, as a report gives them."""

from __future__ import annotations


def headline_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip().splitlines()[0][:300]

"""Judges a kernel against any PyTorch reference.

The reference runs once, and its aten ops are recorded as a program of error rules (recorder, builder, ops).
The program is evaluated under one set of roundings after another (evaluation, search) until the judge accepts
the kernel's outputs. Every bound and every test is the C++ core's.
"""

from kassay._trace.entry import check, reference

__all__ = ["check", "reference"]

"""The kernels and the case that the tests of kassay.verify share."""

import numpy as np

import kassay

CASE = "silu/f32/m=3,n=40/normal"


def silu(x):
    wide = x.astype(np.float32)
    with np.errstate(all="ignore"):
        return (wide / (1 + np.exp(-wide))).astype(x.dtype)


def verify(kernel, cases=CASE, **options):
    return kassay.verify(cases, kernel, tensors="numpy", **options)


def aliases(x):
    x[...] = silu(x)
    return x


def raises(x):
    return x.no_such_method()

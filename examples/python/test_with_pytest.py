"""kassay in a pytest suite: pytest examples/python"""

import pytest
import torch
import torch.nn.functional as F

import kassay


def silu_and_mul(x: torch.Tensor) -> torch.Tensor:
    gate, up = x.chunk(2, dim=-1)
    return F.silu(gate) * up


def test_on_my_own_tensors() -> None:
    x = torch.randn(2, 7, 1024, dtype=torch.bfloat16)
    kassay.assert_correct("silu_and_mul", inputs={"x": x}, outputs={"y": silu_and_mul(x)})


@pytest.mark.parametrize("case", kassay.cases("silu_and_mul", dtype="bf16"))
def test_on_every_case(case: kassay.Case) -> None:
    kassay.verify(case, silu_and_mul).assert_ok()

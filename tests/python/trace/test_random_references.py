import kassay
from random_references import Drawn, outcomes


def test_no_right_kernel_is_rejected():
    # In the last two, a value may overflow f16 and come back; and one operand of a maximum is rounded.
    seeds = outcomes([*range(500), 9399, 34602])
    assert seeds["fail"] == []
    assert len(seeds["pass"]) >= 490


def test_few_kernels_that_are_off_by_two_percent_pass(monkeypatch):
    monkeypatch.setattr("kassay._trace.explanation.Inquiry.causes", lambda _: [])
    passed = []
    for seed in range(60):
        drawn = Drawn(seed)
        right = drawn.kernel()
        if right.any() and kassay.check(
            drawn.reference, drawn.inputs, right * 1.02, all_conventions=False, resolution=False
        ):
            passed.append(seed)
    assert len(passed) <= 3

"""Every instruction that the emulator has, against the manual."""

import contextlib
import random

import manual_encodings  # noqa: F401
import manual_matrix  # noqa: F401
import manual_memory  # noqa: F401
import numpy as np
import pytest
from machine import STATE, Snippets, Stopped, implemented, random_state
from manual import CASES

TRAP = "s_trap 2"


@pytest.fixture(scope="module")
def snippets():
    return Snippets([TRAP, *(text for cases in CASES.values() for text, _, _ in cases)])


def differences(before, expected, found):
    for field in STATE.names:
        for place in map(tuple, np.argwhere(np.atleast_1d(expected[field] != found[field]))[:3]):
            right, wrong = (int(np.atleast_1d(state[field])[place]) for state in (expected, found))
            inputs = before["v"][:8, place[1]] if field == "v" else before["s"][:8]
            yield f"{field}{list(map(int, place))} is {wrong:#x}, not {right:#x}, from {[hex(x) for x in inputs]}"


def test_no_instruction_lacks_a_test():
    assert sorted(implemented()) == sorted([*CASES, "s_trap"])


@pytest.mark.parametrize("name", sorted(CASES))
def test_instruction(snippets, name):
    rng = random.Random(name)
    for text, effect, rounds in CASES[name]:
        for _ in range(rounds):
            state = random_state(rng)
            with np.errstate(all="ignore"):
                steps = effect(state, rng)
                next(steps)
                before = state.copy()
                found = snippets.run(text, state)
                with contextlib.suppress(StopIteration):
                    steps.send(found)
            if state.tobytes() != found.tobytes():
                pytest.fail("\n".join([text, *differences(before, state, found)]), pytrace=False)


def test_a_trap_stops_the_kernel(snippets):
    with pytest.raises(Stopped, match=r"\(s_trap 2\): it trapped"):
        snippets.run(TRAP, random_state(random.Random()))

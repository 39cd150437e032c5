import pytest
from both_ways import short_cut_checked


@pytest.fixture(autouse=True)
def full_checks():
    with short_cut_checked():
        yield

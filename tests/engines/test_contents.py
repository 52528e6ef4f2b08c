import numpy as np
import pytest

from pdgl.engines.contents import Contents, key_of


@pytest.mark.parametrize("key", [Contents, key_of])
@pytest.mark.parametrize("length", [3, 20_000])
def test_arrays_that_differ_only_in_the_middle_are_different_keys(key, length):
    numbers, other = np.arange(length), np.arange(length)
    other[length // 2] += 1
    found = {key(numbers): "numbers", key(other): "other"}
    assert [found[key(numbers.copy())], found[key(other.copy())]] == ["numbers", "other"]

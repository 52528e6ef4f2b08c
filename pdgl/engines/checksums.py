"""Telling whether numbers have changed, without a copy of them."""

import numpy as np

from pdgl.engines.kernel import kernel
from pdgl.ir.arrays import Floats

_STEP, _LOW = np.uint64(0x9E3779B97F4A7C15), np.uint64(2**32 - 1)


@kernel
def checksum(numbers: Floats) -> tuple[np.uint64, np.uint64]:
    """The sum of the numbers' bits, which any one edit changes; and that of the products of their
    halves under a key for each position, which edits that cancel or swap are all but sure to."""
    bits, plain, keyed, key = numbers.view(np.uint64), np.uint64(0), np.uint64(0), np.uint64(0)
    for i in range(len(bits)):
        key += _STEP
        plain += bits[i]
        keyed += ((bits[i] ^ key) & _LOW) * ((bits[i] ^ key) >> np.uint64(32))
    return plain, keyed

import math

import pytest
import torch

from pdgl.lir.displacement import displacement


@pytest.mark.parametrize("size", [5, 200_000])
def test_the_largest_change_is_found_and_nan_is_never_lost(size):
    torch.manual_seed(0)
    old, new = torch.randn(2, size)
    assert displacement(old, new) == (new - old).abs().max()
    old[0] = new[0] = -math.inf
    assert displacement(old, new) == pytest.approx((new - old)[1:].abs().max().item())
    new[3] = math.nan
    assert math.isnan(displacement(old, new))

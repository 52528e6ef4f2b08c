"""The state that each test of `from_pyro` starts from."""

import pyro
import pytest
import torch


@pytest.fixture
def fresh_pyro():
    """An empty store, a fixed seed and float64."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    with pyro.get_param_store().scope(), torch.random.fork_rng():
        torch.manual_seed(0)
        yield
    torch.set_default_dtype(dtype)

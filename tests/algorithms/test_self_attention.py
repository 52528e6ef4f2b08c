"""One `together` step equals torch's attention."""

import pytest
import torch
from running import printed_by
from torch.nn.functional import scaled_dot_product_attention

import pdgl
from pdgl import engines
from pdgl.algorithms.self_attention import self_attention


def tensors(*batch, dtype=torch.float64):
    noise, shapes = torch.Generator().manual_seed(0), [(5, 4), (7, 4), (7, 3)]
    return [torch.randn(*batch, *shape, dtype=dtype, generator=noise) for shape in shapes]


@pytest.mark.parametrize("batch", [(), (2, 3)])
@pytest.mark.parametrize("scale", [1, 1e4])
@pytest.mark.parametrize("mask", [None, torch.ones(5, 7, dtype=torch.bool).tril(-1)])
def test_it_is_scaled_dot_product_attention(batch, scale, mask):
    query, key, value = tensors(*batch)
    expected = scaled_dot_product_attention(scale * query, key, value, attn_mask=mask)
    found = self_attention(scale * query, key, value, mask=mask)
    torch.testing.assert_close(found, expected, atol=1e-10, rtol=0)


def test_it_keeps_the_type_and_drops_the_gradient():
    given = [tensor.requires_grad_() for tensor in tensors(dtype=torch.float32)]
    found = self_attention(*given)
    torch.testing.assert_close(found, scaled_dot_product_attention(*given))
    assert not found.requires_grad


@pytest.mark.parametrize("size", [1, 3])
def test_square_shapes_are_not_confused(size):
    query, key, value = (tensor[:size, :size] for tensor in tensors())
    expected = scaled_dot_product_attention(query, key, value)
    torch.testing.assert_close(self_attention(query, key, value), expected)


def test_all_tokens_are_one_model_of_two_arcs(monkeypatch):
    planned, plan = [], engines.plan
    monkeypatch.setattr(engines, "plan", lambda m, e: planned.append(m) or plan(m, e))
    self_attention(*tensors(2))
    assert [(len(m.variables), len(m.arcs)) for m in planned] == [(10, 2)]


def test_bad_arguments():
    query, key, value = tensors()
    with pytest.raises(pdgl.Error, match="need the shapes"):
        self_attention(query, key, value[1:])
    with pytest.raises(pdgl.Error, match="finite"):
        self_attention(query / 0, key, value)
    for mask in torch.ones(5, 7), torch.ones(7, 5, dtype=torch.bool):
        with pytest.raises(pdgl.Error, match="mask must be"):
            self_attention(query, key, value, mask=mask)


def test_the_example(tmp_path):
    lines = printed_by("self_attention", tmp_path).splitlines()[2:]
    assert [float(line.split()[1]) for line in lines] == pytest.approx([0, 0], abs=1e-12)

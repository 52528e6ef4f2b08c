"""A self-attention layer: each token's output resolves the conflict among the values it sees."""

import math

import torch
from torch import Tensor

from pdgl import Error, Focus, Gaussian, Real, run, together


def self_attention(
    query: Tensor, key: Tensor, value: Tensor, *, mask: Tensor | None = None
) -> Tensor:
    """softmax(query·keyᵀ / √d)·value, in one step. The result has no gradient.

    Each argument is [*batch, token, feature]. Token j believes N(value[j], I). The output of token
    i is a point under full control, and its focus gives that belief the attention exp⟨q_i, k_j⟩.
    `mask[…, i, j]` is False where i may not see j. A token that sees none gives 0.
    """
    scores = _scores(query, key, value, mask)
    *batch, tokens, heard = scores.shape
    scores = scores.reshape(-1, heard)
    # Only the ratios within a focus matter, so the largest is made 1, and none overflows.
    attention = (scores - scores.amax(1, keepdim=True)).exp().nan_to_num(0.0)

    X, values = Real("X", value.shape[-1]).array(1), value.detach().flatten(0, -2)
    beliefs = Gaussian(values, std=1.0, name="values")
    outputs = Gaussian(values.new_zeros(len(scores), values.shape[1]), std=0.0, name="outputs")
    speakers, listeners = torch.arange(len(values)), torch.arange(len(scores))
    model = (outputs >> X[0 * listeners]) + (beliefs >> X[0 * speakers])  # All speak of one X.

    def listen(i: Tensor, j: Tensor) -> Focus:
        return Focus({outputs[i]: 1, beliefs[j]: attention, ...: 0}, control=[outputs[i]])

    run(model, together(listen, listeners, speakers.reshape(-1, heard)[listeners // tokens]))
    return outputs.mean.reshape(*batch, tokens, -1).to(value)


def _scores(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    """⟨q_i, k_j⟩ / √d, and −inf where it is masked."""
    if not all(isinstance(t, Tensor) and t.is_floating_point() for t in (query, key, value)):
        raise Error("query, key and value must be tensors of floats.")
    shapes = [tuple(tensor.shape) for tensor in (query, key, value)]
    if (
        any(len(shape) < 2 or 0 in shape for shape in shapes)
        or shapes[1][:-1] != shapes[2][:-1]
        or (query.shape[:-2], query.shape[-1]) != (key.shape[:-2], key.shape[-1])
    ):
        raise Error(
            "query, key and value need the shapes [*batch, n, d], [*batch, m, d] and "
            f"[*batch, m, e], not {', '.join(map(str, shapes))}."
        )
    scores = query.detach().double() @ key.detach().double().mT / math.sqrt(key.shape[-1])
    if not scores.isfinite().all():
        raise Error("query and key must be finite.")
    if mask is None:
        return scores
    pairs = zip(mask.shape[::-1], scores.shape[::-1], strict=False)
    if (
        mask.dtype != torch.bool
        or mask.ndim > scores.ndim
        or any(n not in (1, m) for n, m in pairs)
    ):
        raise Error(f"mask must be booleans that broadcast to {tuple(scores.shape)}.")
    return scores.masked_fill(~mask, -math.inf)

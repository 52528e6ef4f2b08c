"""Torch's fused Adam, called directly. The Python round it takes longer than a small step does."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_KERNELS = {torch.optim.Adam: torch._fused_adam_, torch.optim.AdamW: torch._fused_adamw_}


def is_plain_fused(recipe: Any, made: torch.optim.Optimizer) -> bool:
    """Whether `made` is a fused Adam of like parameters on the CPU, which only we hold."""
    if getattr(recipe, "func", recipe) is not type(made) or type(made) not in _KERNELS:
        return False
    group = made.param_groups[0]
    return (
        bool(group["fused"])
        and not (group["amsgrad"] or group["maximize"])
        and (type(made) is torch.optim.AdamW or not group.get("decoupled_weight_decay"))
        and all(p.is_cpu and p.dtype is group["params"][0].dtype for p in group["params"])
    )


def step_fused(optimiser: torch.optim.Optimizer, gradients: Sequence[Tensor]) -> bool:
    """Its `step` with these dense gradients. False, with nothing done, if it lacks some state."""
    (group,) = optimiser.param_groups
    if not all(states := [optimiser.state[parameter] for parameter in group["params"]]):
        return False
    first, second, steps = ([s[key] for s in states] for key in ("exp_avg", "exp_avg_sq", "step"))
    with torch.set_grad_enabled(False):
        torch._foreach_add_(steps, 1)
        _KERNELS[type(optimiser)](
            group["params"],
            list(gradients),
            first,
            second,
            [],
            steps,
            lr=group["lr"],
            beta1=float(group["betas"][0]),
            beta2=float(group["betas"][1]),
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            amsgrad=False,
            maximize=False,
        )
    return True

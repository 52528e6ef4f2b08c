"""The peak memory of a VAE's steps, beside hand-written torch loops.

Each is measured in a process of its own, which has the same imports and the same data.
"""

import itertools

import torch
from processes import in_new_process, peak_megabytes
from races.training import images, loop, network, vae_model
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim import Adam
from torch.profiler import profile

from pdgl import run


def by_hand(pixels, **options):
    encoder, decoder = network(784, 400, 40), network(20, 400, 784)

    def loss(x):
        mean, log_std = encoder(x).chunk(2, -1)
        std = log_std.exp()
        logits = decoder(mean + std * torch.randn_like(std))
        divergence = ((mean.square() + std.square() - 1) / 2 - log_std).sum()
        return (binary_cross_entropy_with_logits(logits, x, reduction="sum") + divergence) / len(x)

    return loop(Adam([*encoder.parameters(), *decoder.parameters()], 1e-3, **options), loss, pixels)


def fused_by_hand(pixels):
    return by_hand(pixels, fused=True)


def in_pdgl(pixels):
    model, step = vae_model(pixels)
    return lambda steps: run(model, step, steps)


def memory(contestant):
    """The peak megabytes of the process, and of the tensors that are not the data."""
    torch.set_num_threads(1)
    pixels = torch.from_numpy(images())
    contestant(pixels)(40)
    resident = peak_megabytes()
    with profile(profile_memory=True) as building:
        stepper = contestant(pixels)
    with profile(profile_memory=True) as stepping:
        stepper(8)
    held = itertools.accumulate(allocations(stepping), initial=sum(allocations(building)))
    return resident, max(held) / 2**20


def allocations(profiler):
    events = sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return [event.nbytes() for event in events if event.name() == "[memory]"]


def main():
    for contestant in in_pdgl, by_hand, fused_by_hand:
        resident, tensors = in_new_process(memory, contestant)
        print(f"VAE {contestant.__name__}: {resident:.0f} MB in all, {tensors:.1f} MB of tensors")

"""What each process of a distributed test does: `python -m lir.workers FOLDER RANK SIZE`."""

import os
import signal
import sys
import warnings
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch import distributed, nn
from torch.distributions import Normal
from torch.utils.data import DataLoader, TensorDataset

from pdgl import (
    PDG,
    Data,
    Error,
    Focus,
    Gaussian,
    Guide,
    Point,
    Points,
    Real,
    Table,
    Var,
    cpd,
    focus,
    inconsistency,
    run,
)
from pdgl.algorithms import adversarial, em, vae
from pdgl.lir.distributed.solution import Reduced

from .networks import X, Y, classifier, examples, network
from .programs import ADAM, PROGRAMS, Head, blobs, latent_classes, numbers, seed_all, votes

STEPS = 6

is_alone = False


def is_leader():
    """A process that runs alone is its own."""
    return is_alone or distributed.get_rank() == 0


def weightless_half():
    m = latent_classes(Points(votes(), weights=np.arange(41) // 30))
    return m, em.em(m), {}


def flow():
    m = latent_classes(Data(votes()))
    return m, em.em(m, control=0.5), {}


def full_control():
    """EM to convergence within one step."""
    A, B = Var("A", 2), Var("B", 2)
    m = Table(name="p") >> A >> Table.random(0, name="q") >> B
    return m + (Data(votes(columns=2)) >> (A, B)), [Focus(control=["p", "q"], gamma=1)], {}


def descent():
    m = classifier(nn.Linear(4, 3).double(), *examples(60, torch.float64))
    return m, [Focus(control=["p"])], {}


def repeated_inputs():
    """At γ = 0 the value holds H(Y | X), which no shard can count alone."""
    xs, ys = examples(20, torch.float64)
    rows = Data((xs[torch.arange(20) % 3], ys), weights=np.arange(20) % 3)
    m = (rows >> (X, Y)) + (X >> cpd(network().double(), name="p") >> Y)
    return m, Focus(control={"p": 0.1}), ADAM


def counting():
    A, B = Var("A", 2), Var("B", 2)
    m = Table(name="p") >> A >> Table(name="q") >> B
    return m + (Data(votes(columns=2, missing=0)) >> (A, B)), [Focus(control=["p", "q"])], {}


def regression():
    rows, S, T = blobs(), Real("S"), Real("T")
    m = Points(rows) >> (S, T)
    m += S >> Gaussian(0.0, std=1.0, weights=0.5, name="line") >> T
    return m, [Focus(control=["line"])], {}


def short_last_batch():
    loader = DataLoader(TensorDataset(*examples(11)), 5, shuffle=True)
    m = (Data(loader) >> (X, Y)) + (X >> cpd(network(), name="p") >> Y)
    return m, Focus(control={"p": 0.1}), ADAM


def sparse_gradients():
    Word, words = Var("Word", 9), np.arange(12) % 7
    m = Points(words) >> Word >> cpd(nn.Embedding(9, 3, sparse=True), name="p") >> Y
    return m << Points(words % 3), Focus(control={"p": 0.1}), {"optimizer": torch.optim.SparseAdam}


def guided_by_blame(make):
    """Only one process asks for an old step's blame."""
    m, name = make()

    @focus
    def schedule():
        first, rate = (yield Focus(control={name: 0.1}, gamma=1)), 0.1
        while True:
            step = yield Focus(control={name: rate}, gamma=1)
            if distributed.get_rank():
                first.blame
            rate = 0.01 * step.index + step.blame[name] / (1 + first.blame[name]) / 10

    return m, schedule(), ADAM


def logging_in_one_process():
    m, step, options = short_last_batch()

    def schedule():
        while True:
            yield step
            if is_leader():
                torch.rand(()).add(inconsistency(m).value)

    return m, schedule(), options


def editing_in_one_process():
    """Each process makes a change of its own after every step, the last one too."""
    m = latent_classes(Data(votes()))

    @focus
    def schedule():
        while True:
            step = yield Focus({"posterior": 0}, {"says": 0.1})
            if step.index % 2 == is_leader():
                logits = m["share"].logits
                logits.data = logits.data * (0.9 if is_leader() else 2)

    return m, schedule(), ADAM


def factor_analysis():
    """The Gaussian engine solves it."""
    Z, Seen, rows = Real("Z"), Real("Seen", 2), Points(blobs(), np.arange(41) % 3, batch=15)
    loadings = Gaussian(np.zeros(2), std=np.ones(2), weights=np.ones((2, 1)), name="loadings")
    m = Gaussian(0.0, std=1.0) >> Z >> loadings >> Seen << rows
    return m, Focus(control={"loadings": 0.1}, gamma=1), ADAM


def batch_norm():
    m = classifier(network(nn.BatchNorm1d(5)), *examples(13), batch=8)
    return m, Focus(control={"p": 0.1}), ADAM


class Centred(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.zeros(5))

    def forward(self, values):
        self.centre = 0.9 * self.centre + 0.1 * values.detach().mean(0)
        return values - self.centre


def running_buffer():
    return classifier(network(Centred()), *examples(13)), Focus(control={"p": 0.1}), ADAM


def pooled_missing_cells():
    m = latent_classes(Data(votes(12)))
    return m, [Focus({"posterior": 0}, {"share": 0.1}, gamma=0.5)] * 2, ADAM


def soft_data():
    m = latent_classes(Data(votes(12, missing=0)).weighted(beta=2))
    return m, [Focus({"posterior": 0}, {"share": 0.1})] * 2, ADAM


def table_for_each_row():
    rows, Kind = Points(votes()), Var("Kind", 2)
    m = PDG([latent_classes(rows), rows.index >> Guide(Table(), name="own") >> Kind])
    return m, Focus({"posterior": 0}, {"own": 0.5, "says": 0.1}), {"optimizer": torch.optim.SGD}


def held_table_for_each_row():
    rows, Kind = Points(votes(), batch=15), Var("Kind", 2)
    m = latent_classes(rows) + (rows.index >> Guide(Table.random(1)) >> Kind)
    return m, Focus({"posterior": 0}, {"says": 0.1}), ADAM


def held_table_and_em():
    return held_table_for_each_row()[0], Focus({"posterior": 0}, ["says"]), {}


def held_point_for_each_row():
    return PROGRAMS["attacks"]()[0], adversarial.patch(0.1), ADAM


def noisy_flow():
    """Its noise is fixed within a step, and its number of draws depends on the rows."""
    m = vae.vae(Head(4, 4).double(), Head(2, 8).double(), examples(50, torch.float64)[0], 2)
    return m, [vae.autoencode(0.001)], {}


def guide_for_each_row():
    Z, seen = Real("Z"), Points(blobs(8)[:, 0])
    m = cpd(Normal(0.0, 1.0)) >> Z >> cpd(lambda z: Normal(z.tanh(), 1.0)) >> Real("T") << seen
    return m, [Focus()] * 3, {}


def impossible_row():
    A = Var("A", 2)
    m = Table([1.0, 0.0], name="p") >> A << Data([0] * 7 + [1])
    return m, [Focus(), Focus(control=["p"], gamma=1)], {}


def observed_shared():
    Mean, noise = Real("Mean", shared=True), Gaussian(0, std=1, weights=1)
    m = Gaussian(0, std=0.5) >> Mean >> noise >> Real("T") << Points(blobs()[:, 0] + 3)
    return m + (Point(1.0, name="mean") >> Mean), [Focus(control=["mean"])], {}


_KNOWN = "table_em gaussian_em online_em online_gaussian_em sgd autoencoder automatic_guide"
SHARDED = {
    **{name: PROGRAMS[name] for name in [*_KNOWN.split(), "adversaries", "denoising", "meddler"]},
    **{
        program.__name__: program
        for program in [
            *(weightless_half, flow, full_control, descent, repeated_inputs, counting, regression),
            *(short_last_batch, sparse_gradients, impossible_row, observed_shared),
            *(held_table_for_each_row, held_point_for_each_row, noisy_flow, logging_in_one_process),
            *(editing_in_one_process, factor_analysis, held_table_and_em),
        ]
    },
    "blame_of_tables": partial(guided_by_blame, lambda: (latent_classes(Data(votes())), "says")),
    "blame_of_a_network": partial(
        guided_by_blame, lambda: (PROGRAMS["autoencoder"]()[0], "decoder")
    ),
}
WHOLE = {
    "BatchNorm mixes": batch_norm,
    "keeps statistics": running_buffer,
    "pools what the rows leave hidden": pooled_missing_cells,
    "is soft": soft_data,
    "own has numbers for each row": table_for_each_row,
    "guides have numbers for each row": guide_for_each_row,
}


def outcome(program, steps=STEPS, unlike=False, **more):
    """With `unlike`, all but process 0 start from other numbers and other random states."""
    global is_alone
    is_alone = "distributed" not in more
    seed_all(0)
    m, schedule, options = program()
    if unlike and distributed.get_rank():
        seed_all(1)
        for parameter in m.parameters():
            parameter.detach().mul_(0.5)
    with (
        warnings.catch_warnings(record=True, action="always") as warned,
        patch.object(Reduced, "__init__", autospec=True, side_effect=Reduced.__init__) as made,
    ):
        trace = run(m, schedule, steps, **options | more)
    return {
        "numbers": numbers(m),
        "values": trace.values,
        "warnings": " ".join(str(warning.message) for warning in warned),
        "shards": made.call_count,
    }


_fault = ContextVar("fault")


class Faulty(nn.Sequential):
    """From its third call on, a fault that is no part of the model has a say in process 1."""

    calls = 0

    def forward(self, values):
        self.calls += 1
        logits = super().forward(values)
        return _fault.get()(logits) if self.calls > 2 and distributed.get_rank() else logits


def faulty(fault):
    net = Faulty(*network(nn.Dropout(0.2)))
    _fault.set(fault)
    return classifier(net, *examples(13), batch=5), Focus(control={"p": 0.1}), ADAM


def failing_schedule():
    yield Focus()
    if distributed.get_rank():
        raise KeyError("a bug")
    yield Focus()


def annealing_in_one_process():
    m, step, options = faulty(lambda logits: logits)

    def schedule():
        while True:
            yield step
            m["p"].function[1].p *= 1 + distributed.get_rank()

    return m, schedule(), options


def failures():
    rank, table = distributed.get_rank(), partial(latent_classes, Data(votes()))
    programs = {
        "NaN": partial(faulty, lambda logits: logits * torch.nan),
        "gradient": partial(faulty, lambda logits: (logits - logits).sqrt()),
        "schedule": lambda: (table(), failing_schedule(), {}),
        "branch": lambda: (table(), [Focus(control={"share": 0.1 + rank})], ADAM),
        "attribute": annealing_in_one_process,
        "data": lambda: (latent_classes(Data(votes(seed=rank))), Focus(), {}),
    }
    found = {}
    for name, program in programs.items():
        m, schedule, options = program()
        try:
            run(m, schedule, STEPS, distributed=True, **options)
        except (Error, KeyError) as error:
            found[name] = {"error": f"{type(error).__name__}: {error}", "numbers": numbers(m)}
    return found


def own_noise():
    """The dropout masks of two steps."""
    net, masks = network(nn.Dropout(0.5)), []
    net[1].register_forward_hook(lambda *call: masks.append(call[2] == 0))
    run(classifier(net, *examples(40)), Focus(), 2, distributed=True)
    return masks


def kill(logits):
    os.kill(os.getpid(), signal.SIGKILL)


def main(folder, rank, size):
    """Its last run ends with process 1 killed."""
    store = distributed.FileStore(str(folder / "store"), size)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=size)
    programs, found = SHARDED | WHOLE, {}
    for name, program in programs.items():
        found[name] = outcome(program, unlike=True, distributed=True)
    alone = {name: outcome(programs[name]) for name in list(programs)[rank::size]}
    found |= {"alone": alone, "failures": failures(), "noise": own_noise()}
    found["unbroken"] = outcome(partial(faulty, lambda logits: logits), distributed=True)
    torch.save(found, folder / f"{rank}.pt")
    kept = {"checkpoint": folder / "run.pt", "checkpoint_every": 0}
    outcome(partial(faulty, kill), distributed=True, **kept)


def resume(folder):
    """Under torchrun."""
    found = outcome(partial(faulty, lambda x: x), distributed=True, checkpoint=folder / "run.pt")
    torch.save(found, folder / f"resumed {distributed.get_rank()}.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:])) if sys.argv[2:] else resume(Path(sys.argv[1]))

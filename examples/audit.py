"""Audit a copy of the ALARM network against patient records, find its fault, and mend it.

The files are bif/alarm.bif and bifxml/alarm.bifxml in src/testunits/ressources of
github.com/agrumery/aGrUM (LGPL 3 or MIT licence). The network is by Beinlich et al. (1989). The
records are simulated from the first file. See docs/audit.md.
"""

from itertools import permutations

import numpy as np
from public_files import public_files

from pdgl import Data, Table, inconsistency, load
from pdgl.algorithms.fit import fit


def simulate(network, count, seed):
    """Records drawn from the network, with a tenth of the cells lost."""
    records = inconsistency(network, seed=seed).sample_frame(count)
    return records.mask(np.random.default_rng(seed).random(records.shape) < 0.1)


def against(network, records):
    return network + (Data(records, name="records") >> tuple(network.variables.values()))


def rejected(network, records):
    """The tables that the records contradict by more than chance, with their tests."""
    tests = inconsistency(against(network, records), gamma=1).audit.tests
    return {name: test for name, test in sorted(tests.items()) if test.adjusted < 0.05}


def reread(network, name, records):
    """The order of its sources in which a table's numbers fit the records best, and their p."""
    arc, variables = network.arcs[name], list(network.variables.values())
    target, trials = variables[arc.targets.item()], {}
    for sources in permutations(variables[i] for i in arc.sources.flat):
        shape = [len(variable.states) for variable in (*sources, target)]
        trial = sources >> Table(arc.cpd.probs.reshape(shape), name=name) >> target
        trials[sources] = inconsistency(against(trial, records[list(trial.variables)]), gamma=1)
    best = max(trials, key=lambda sources: trials[sources].p_values[name])
    return [source.name for source in best], trials[best].p_values[name]


def main(original_file, copy_file):
    original, copy = load(original_file), load(copy_file)
    records, held_out = simulate(original, 2000, seed=0), simulate(original, 2000, seed=1)
    print(f"Tables of the original that the records reject: {len(rejected(original, records))}")
    faulty = rejected(copy, records)
    print(f"Tables of the copy that the records reject: {len(faulty)} of {len(copy.arcs)}\n")
    for name, test in faulty.items():
        row = test.rows[0]
        print(f"{name:<15}{row.observed:>5} of {row.records:<5}{row.expected:>6.1f} expected")

    print("\nThe same numbers, with the sources in another order:")
    for name in faulty:
        order, p = reread(copy, name, records)
        print(f"{name:<15} p = {p:.2f}  {', '.join(order)}")

    def score(network):
        return inconsistency(against(network, held_out), gamma=1).value.item()

    print(f"\nNats a held-out record: {score(copy):.2f} for the copy,", end=" ")
    fit(against(copy, records), prior=1)
    print(f"{score(copy):.2f} refitted, {score(original):.2f} for the original")


if __name__ == "__main__":
    main(*public_files(__doc__, "alarm.bif", "alarm.bifxml"))

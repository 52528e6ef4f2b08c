"""Models as Python expressions and torch modules. `pdgl/__init__.py` lists the public names.

From an arrow to a value, in the order in which to read them:

    operands, chains, collecting    `>>`, `<<`, `+` and `@model`
    variables, scopes               what stands at an arrow's ends, and the members of its arc
    cpds, arcs                      what an arc claims, and the one record for it
    pdg, layout, pending            the model as a module, its structure, and sums that wait
    foci, schedules                 what a step is to see and move, and steps in turn
    masks, weights, logp            a mask's keys and its values
    attention, views, selection     the arcs that are seen, and their `ir.Model` and plan
    rereading                       the same model again, with new numbers in its tables
    measuring, bridge, result       `inconsistency`; its value in torch, and in the user's names

The kinds of cpd, each with what it is built from:

    tables                          tabular, literals
    points, data                    cells, reals, states, batches, loaders
    functions, fixed                functional, closures, recipes, quantities, supports
    gaussians                       gaussian_axes
    formulas                        arithmetic, distributions
    explicit                        draws
    independence

To and from files and the IR: files, raising (the reverse of lowering), saving. For showing:
explain, frames, listing, pictures, potentials, summaries. Beneath them all: arguments, caches,
fits, modules, random_states, tensors.
"""

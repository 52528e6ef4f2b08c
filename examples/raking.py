"""Rake a survey to the census margins of each ward of Leeds, and estimate who eats cake.

The files are data/CakeMap/ind.csv and cons.csv of github.com/Robinlovelace/spatial-microsim-book
(MIT licence), saved as cakemap_ind.csv and cakemap_cons.csv. Robin Lovelace prepared them from the
2009 Adult Dental Health Survey and the UK census. See docs/raking.md.
"""

from math import inf

import pandas as pd
from public_files import public_files

from pdgl import PDG, Data, Table, Var, inconsistency

MARGINS = {"AgeSex": "^[mf]", "Car": "Car$", "Class": "^X|Other"}  # Their columns in the census.


def read(survey_file, census_file):
    """The respondents, in the census's own words, and its counts for wards numbered from 1."""
    raw, census = pd.read_csv(survey_file, dtype=str), pd.read_csv(census_file)
    people = pd.DataFrame(
        {
            "AgeSex": raw.Sex.map({"1": "m", "2": "f"}) + raw.ageband4.str.replace("-", "_"),
            "Car": raw.Car.map({"1": "Car", "2": "NoCar"}),
            "Class": ("X" + raw.NSSEC8).replace("X97", "Other"),
            "Cakes": raw.NCakes,
        }
    )
    return people, census.set_axis(census.index + 1)


def margins_of(counts):
    """A ward's shares for each margin. The totals of its margins differ a little."""
    parts = {name: counts.filter(regex=columns) for name, columns in MARGINS.items()}
    return {name: part / part.sum() for name, part in parts.items()}


def rake(people, margins, beta=inf):
    """The compromise between a survey that gives way and margins of confidence `beta`."""
    variables = {name: Var(name, sorted(set(people[name]))) for name in people}
    survey = Data(people, name="survey").weighted(beta=1) >> tuple(variables.values())
    census = [
        Table(shares, name=name).weighted(beta=beta) >> variables[name]
        for name, shares in margins.items()
    ]
    return inconsistency(PDG([survey, *census]))


def summary(people, margins, raked):
    weights = pd.Series(raked.marginal("row"))
    misses = [weights.groupby(people[name]).sum() - shares for name, shares in margins.items()]
    return {
        "worst miss": pd.concat(misses).abs().max(),
        "effective size": round(1 / (weights**2).sum()),
        "6+ cakes": weights[people.Cakes == "6+"].sum(),
    }


def main(survey_file, census_file):
    people, census = read(survey_file, census_file)
    wards = {ward: margins_of(counts) for ward, counts in census.iterrows()}
    results = {ward: rake(people, margins) for ward, margins in wards.items()}
    stuck = [ward for ward, raked in results.items() if raked.lower == inf]

    print(f"{len(wards) - len(stuck)} of {len(wards)} wards can be fitted exactly:")
    fitted = pd.DataFrame(
        {"nats": raked.value.item(), **summary(people, wards[ward], raked)}
        for ward, raked in results.items()
        if ward not in stuck
    )
    print(fitted.agg(["min", "median", "max"]).round(3).to_string(), end="\n\n")

    for ward in stuck:
        print(f"Ward {ward} cannot: {', '.join(results[ward].conflict)} conflict.")

    print("\nWith soft margins:")
    soft = []
    for ward in stuck:
        for beta in (1, 10, 100):
            raked = rake(people, wards[ward], beta)
            most = max(MARGINS, key=raked.blame.get)
            found = summary(people, wards[ward], raked)
            soft.append({"ward": ward, "beta": beta, "gives most": most, **found})
    print(pd.DataFrame(soft).round(3).to_string(index=False))


if __name__ == "__main__":
    main(*public_files(__doc__, "cakemap_ind.csv", "cakemap_cons.csv"))

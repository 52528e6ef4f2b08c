"""Pool 39 raters who disagree on the label, 0 or 1, of each of 108 photos of birds.

The files are demo/bluebirds/labels.yaml and gt.yaml of github.com/welinder/cubam (Clear BSD
licence), which bluebirds_to_csv.py converts. Crowd workers gave the labels, for Welinder et al.
(2010). See docs/raters.md.
"""

import pandas as pd
from public_files import public_files

from pdgl import PDG, Data, Focus, Table, Var, inconsistency, run


def panel(labels):
    """A model of 0/1 labels, with a row for each item and a column for each rater."""
    raters = len(labels.columns)
    Truth, Says = Var("Truth", 2), Var("Says", 2).array(raters)
    share = Table([0.5, 0.5], name="share")
    skill = Table([[[0.7, 0.3], [0.3, 0.7]]] * raters, name="skill")  # All alike, to begin with.
    return PDG(share >> Truth >> skill >> Says << Data(labels, name="labels"), gamma=1)


def pool(model, labels):
    """P(Truth = 1) for each item, and the inconsistency."""
    result = inconsistency(model)
    belief = result.marginal_frame("Truth", by="row").probability.unstack()[1]
    return belief.set_axis(labels.index), result.value.item()


def main(labels_file, truth_file):
    labels = pd.read_csv(labels_file).pivot(index="item", columns="worker", values="label")
    truth = pd.read_csv(truth_file, index_col="item").truth  # Only for marking.

    model = panel(labels)
    before = pool(model, labels)
    run(model, Focus(control=["share", "skill"]))
    after = pool(model, labels)

    for title, (belief, value) in {"Equal trust": before, "Learnt trust": after}.items():
        right = (belief.round() - truth).eq(0).sum()
        print(f"{title}: {right} of {len(labels)} right, at {value:.2f} nats a photo")

    says_1 = model["skill"].probs[:, :, 1]
    raters = pd.DataFrame(says_1, labels.columns, ["says 1 if 0", "says 1 if 1"])
    raters["signal"] = raters["says 1 if 1"] - raters["says 1 if 0"]
    raters["really right"] = labels.eq(truth, axis=0).mean()
    ranked = raters.sort_values("signal", ascending=False).reset_index().round(2)
    print("\nThe best and the worst raters, as the model sees them:")
    print(pd.concat([ranked.head(3), ranked.tail(3)]).to_string(index=False))

    wrong = after[0][(after[0].round() - truth).ne(0)]
    sure = ((wrong - 0.5).abs() > 0.49).sum()
    print(f"\nOf its {len(wrong)} mistakes, the model is over 99% sure of {sure}.")


if __name__ == "__main__":
    main(*public_files(__doc__, "bluebirds_labels.csv", "bluebirds_truth.csv"))

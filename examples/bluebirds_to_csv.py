"""Write the CSV files that raters.py reads, beside their YAML originals.

Those are labels.yaml and gt.yaml in demo/bluebirds of github.com/welinder/cubam.
"""

import pandas as pd
import yaml
from public_files import public_files


def main(labels_file, truth_file):
    by_worker, truth = (yaml.safe_load(file.read_text()) for file in (labels_file, truth_file))
    labels = pd.DataFrame(by_worker).rename_axis(index="item", columns="worker").stack().dropna()
    labels.astype(int).rename("label").to_csv(labels_file.with_name("bluebirds_labels.csv"))
    truth = pd.Series(truth, dtype=int, name="truth").rename_axis("item")
    truth.to_csv(truth_file.with_name("bluebirds_truth.csv"))


if __name__ == "__main__":
    main(*public_files(__doc__, "labels.yaml", "gt.yaml"))

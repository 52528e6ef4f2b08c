"""Every other feature, at a usual size and at ten times that. Each module of `sizes/` has `JOBS`.

A job is (title, usual size, prepare), where `prepare(size)` returns the function to time. Each time
is the best of three in CPU time on one thread, with a fresh `prepare` for each.
"""

import argparse
import pkgutil
import sys
from importlib import import_module
from pathlib import Path

import torch
from racing import cpu_time

sys.path.append(str(Path(__file__).resolve().parents[1]))

FIELDS = [module.name for module in pkgutil.iter_modules([str(Path(__file__).with_name("sizes"))])]


def seconds(work):
    start = cpu_time()
    work()
    return cpu_time() - start


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fields", nargs="*", default=FIELDS, help=f"from: {', '.join(FIELDS)}")
    parser.add_argument("--only", default="", help="the jobs whose titles hold this text")
    options = parser.parse_args(arguments)
    torch.set_num_threads(1)
    print(f"{'':64}{'size':>9}{'ms':>10}{'at 10×':>10}{'growth':>8}")
    for field in options.fields:
        for title, size, prepare in import_module(f"sizes.{field}").JOBS:
            if options.only in title:
                usual, large = (
                    1e3 * min(seconds(prepare(n)) for _ in range(3)) for n in (size, 10 * size)
                )
                print(
                    f"{title:64}{size:9,}{usual:10.1f}{large:10.1f}{large / usual:8.1f}", flush=True
                )


if __name__ == "__main__":
    main(sys.argv[1:])

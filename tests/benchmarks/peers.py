"""Each specialised library at its own job. Every module of `races/` has a list of `RACES`."""

import argparse
import os
import pkgutil
import sys
import time
from importlib import import_module
from pathlib import Path

from racing import cpu_time, report

sys.path.append(str(Path(__file__).resolve().parents[1]))

FIELDS = [module.name for module in pkgutil.iter_modules([str(Path(__file__).with_name("races"))])]


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fields", nargs="*", default=FIELDS, help=f"from: {', '.join(FIELDS)}")
    parser.add_argument("--only", default="", help="the races whose titles hold this text")
    parser.add_argument("--busy", action="store_true", help="CPU time, on one thread alone")
    options = parser.parse_args(arguments)
    cores = sorted(os.sched_getaffinity(0))
    one = [cores[os.getpid() % len(cores)]]
    settings = [(one, time.perf_counter), (cores, time.perf_counter)]
    agreed = [
        report(race, *setting)
        for field in options.fields
        for race in import_module(f"races.{field}").RACES
        if options.only in race.work
        for setting in ([(one, cpu_time)] if options.busy else settings)
    ]
    if not all(agreed):
        sys.exit("Some results differ from a peer's.")


if __name__ == "__main__":
    main(sys.argv[1:])

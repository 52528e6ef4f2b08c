"""Run the benchmarks: all of them, or the subjects named."""

import platform
import subprocess
import sys
from importlib import import_module
from pathlib import Path

HERE = Path(__file__).resolve().parent
SUBJECTS = [
    *("peers", "scaling", "training", "gaussian", "distributed", "commands"),
    *("policies", "networks", "fitting", "calibration", "wide"),
]
SELF_CONTAINED = {"training", "gaussian", "distributed"}

sys.path.append(str(HERE.parent))

if __name__ == "__main__":
    subjects = sys.argv[1:] or SUBJECTS
    if not set(subjects) <= set(SUBJECTS):
        sys.exit(f"Choose from: {', '.join(SUBJECTS)}.")
    if set(subjects) - SELF_CONTAINED and not (shared := HERE.parents[2] / "shared").is_dir():
        sys.exit(f"These benchmarks need the reference solver and data in {shared}.")
    if len(subjects) == 1:
        print(f"\n{subjects[0]}: Python {platform.python_version()} on {platform.machine()}")
        import_module(subjects[0]).main()
    else:  # Each in a new process, as a child's peak memory starts at its parent's.
        sys.exit(max(subprocess.call([sys.executable, __file__, name]) for name in subjects))

"""What the case studies share: they take a folder, and find their public files in it."""

from argparse import ArgumentParser, RawDescriptionHelpFormatter
from pathlib import Path


def public_files(description: str, *names: str) -> list[Path]:
    """The files of these names, anywhere under the folder that the command line gives."""
    parser = ArgumentParser(description=description, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help=f"it holds {' and '.join(names)}, at any depth")
    folder = parser.parse_args().folder
    found = {name: min(folder.rglob(name), default=None) for name in names}
    for name, path in found.items():
        if path is None:
            parser.error(f"there is no {name} in {folder}. --help says where it comes from.")
    return list(found.values())

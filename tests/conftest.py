"""Run every test under typeguard, and make property tests repeatable."""

from importlib.util import find_spec
from pathlib import Path

from hypothesis import settings
from typeguard import TypeguardFinder, install_import_hook

PACKAGE = Path(find_spec("pdgl").origin).parent


class AllButKernels(TypeguardFinder):
    """Numba cannot compile the checks that typeguard writes into a function."""

    def should_instrument(self, module_name):
        source = PACKAGE.parent.joinpath(*module_name.split(".")).with_suffix(".py")
        compiled = source.is_file() and "\n@kernel\n" in source.read_text(encoding="utf-8")
        return super().should_instrument(module_name) and not compiled


install_import_hook(["pdgl"], cls=AllButKernels)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

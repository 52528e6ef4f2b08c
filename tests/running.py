"""Running an example at its small size."""

import contextlib
import io
import runpy
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def printed_by(example, folder, **arguments):
    """What `main(small=True)` of examples/`example`.py prints, when it is run in `folder`."""
    main = runpy.run_path(str(EXAMPLES / f"{example}.py"))["main"]
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as output:
        main(small=True, **arguments)
    return output.getvalue()

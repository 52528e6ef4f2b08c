"""HTML and SVG from the files in `templates`. Users' names are never markup."""

from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from pdgl.show.text import printable


def render(template: str, **values: Any) -> Markup:
    return Markup(_environment().get_template(template).render(values))


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("pdgl.show"),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _shown(value: object) -> object:
    """XML cannot hold control characters, even escaped. A bare float is a coordinate."""
    if isinstance(value, float):
        return f"{value:.1f}".removesuffix(".0")
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return printable(str(value), "") if is_text else value

"""A MkDocs hook for pages that are written for a git host.

Each file of the repository that they link to gets a page. In code, a bar loses the backslash that
a git host needs in a table.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).resolve().parents[2]
LINK_OUT = re.compile(r"\]\(\.\./([^)#]+)\)")


def on_files(files, config):
    pages = files.documentation_pages()
    for name in sorted({name for page in pages for name in LINK_OUT.findall(page.content_string)}):
        path = ROOT / name
        text = path.read_text("utf-8")
        if path.suffix != ".md":
            text = f"# `{name}`\n\n````{path.suffix[1:]}\n{text}````\n"
        else:
            text = text.replace("](docs/", "](../")
        listing = File.generated(
            config, f"source/{name}.md", content=text, inclusion=InclusionLevel.NOT_IN_NAV
        )
        files.append(listing)
    return files


def on_page_markdown(markdown, page, **_):
    markdown = re.sub(r"`[^`\n]+`", lambda code: code[0].replace(r"\|", "|"), markdown)
    return markdown if page.file.generated_by else LINK_OUT.sub(r"](source/\1.md)", markdown)

"""Sphinx's settings for `make docs`. The source folder is the repository's root."""

import re

from sphinx.application import Sphinx

project = html_title = "tonearm"
extensions = ["myst_parser"]
root_doc = "docs/index"
include_patterns = ["README.md", "C*.md", "docs/*.md", "benchmarks/README.md"]
exclude_patterns = [".*", "benchmarks/data", "build"]

# Headings get GitHub's anchors, so that one link works there and here.
myst_heading_anchors = 4
# Smart quotes would turn the two hyphens of a flag into a dash.
smartquotes = False
html_theme = "furo"
html_show_copyright = html_copy_source = False


def add_navigation(app: Sphinx, name: str, source: list[str]) -> None:
    """Make the sidebar from the index page's sections, which stay plain Markdown."""
    if name != root_doc:
        return
    for section in source[0].split("\n## ")[1:]:
        caption = section.partition("\n")[0]
        entries = re.findall(r"(?m)^- \[(.+?)\]\((.+?)\.md\)", section)
        pages = "".join(f"{title} <{page}>\n" for title, page in entries)
        source[0] += f"\n```{{toctree}}\n:caption: {caption}\n:hidden:\n\n{pages}```\n"


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_navigation)

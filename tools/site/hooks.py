"""Lets MkDocs build the site from pages that are written to be read in the repository."""

import os
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
_HOME = "index.md"
_LINK = re.compile(r"(?<=\]\()(?![a-z]+:)[^)#\s]+")


def on_config(config):
    """A page that the navigation does not list goes at its end."""
    listed = set(_leaves(config.nav))
    for folder, title in (("reference", "Reference"), ("", "More")):
        paths = (path.relative_to(DOCS).as_posix() for path in (DOCS / folder).rglob("*.md"))
        if rest := sorted(set(paths) - listed):
            listed.update(rest)
            if not any(title in section for section in config.nav):
                config.nav.append({title: []})
            next(section[title] for section in config.nav if title in section).extend(rest)


def _leaves(nav):
    for item in nav.values() if isinstance(nav, dict) else nav:
        yield from [item] if isinstance(item, str) else _leaves(item)


def on_files(files, config):
    """Add the README as the home page, and the files outside docs/ that any page links to."""
    files.append(File.generated(config, _HOME, abs_src_path=str(ROOT / "README.md")))
    for page in files.documentation_pages():
        for link in _LINK.findall(page.content_string):
            target = _target(page, link)
            if target.is_file() and not files.get_file_from_path(place := _place(target)):
                files.append(File.generated(config, place, abs_src_path=str(target)))


def on_page_markdown(markdown, page, **_):
    def moved(link):
        place = DOCS / _place(_target(page.file, link[0]))
        return Path(os.path.relpath(place, (DOCS / page.file.src_uri).parent)).as_posix()

    return _LINK.sub(moved, markdown)


def on_page_content(html, **_):
    """In a table GitHub needs a bar escaped even inside code, where Markdown shows the escape."""
    return re.sub(r"<td.*?</td>", lambda cell: cell[0].replace("\\|", "|"), html)


def _target(page: File, link: str) -> Path:
    return (Path(page.abs_src_path).parent / link).resolve()


def _place(path: Path) -> str:
    """Where a file of the repository is in the site."""
    if path == ROOT / "README.md":
        return _HOME
    return path.relative_to(DOCS if path.is_relative_to(DOCS) else ROOT).as_posix()

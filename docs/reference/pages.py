"""MkDocs hooks that give each public package a page, and check that every export is on it.

A warning fails the build, which is strict.
"""

import logging
from pathlib import Path

import griffe
from mkdocs.structure.files import File

log = logging.getLogger("mkdocs.hooks.reference")

_exports_by_page = {}


def on_files(files, config):
    root = Path(config.config_file_path).parent
    top = griffe.load("tune_constraints", search_paths=[root], allow_inspection=False)
    for package in _public_packages(top):
        names = [str(name) for name in package.exports or ()]
        if not names:
            continue
        for name in names:
            if name not in package.members or not package[name].has_docstring:
                log.warning("%s.%s has no docstring", package.path, name)
        paths = [f"{package.path}.{name}" for name in names]
        summary = package.docstring.value if package.docstring else ""
        blocks = [f"# `{package.path}`", summary, *(f"::: {path}" for path in paths)]
        page = f"{package.path}.md"
        files.append(File.generated(config, page, content="\n\n".join(blocks)))
        _exports_by_page[page] = paths
    return files


def on_page_content(html, page, config, files):
    for path in _exports_by_page.get(page.file.src_uri, ()):
        if f'id="{path}"' not in html:
            log.warning("%s is missing from its page", path)


def _public_packages(package):
    yield package
    for name, member in sorted(package.members.items()):
        if not name.startswith("_") and not member.is_alias and member.is_module:
            yield from _public_packages(member)

"""The text of an installed module, and of the modules of its own package that it imports."""

import ast
import importlib.abc
import importlib.util
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from tune_constraints.store._fingerprints import parse_quietly


def package_sources(module: str) -> dict[str, str]:
    """By module name. It follows every `import` statement, also within functions, and runs none."""
    top = module.partition(".")[0]
    sources: dict[str, str] = {}
    waiting, seen = [module], set()
    while waiting:
        name = waiting.pop()
        if name in seen or name.partition(".")[0] != top:
            continue
        seen.add(name)
        parent = name.rpartition(".")[0]
        waiting.append(parent)
        if path := _source_file(name):
            sources[name] = importlib.util.decode_source(path.read_bytes())
            waiting += _imports(sources[name], name if path.name == "__init__.py" else parent)
    return dict(sorted(sources.items()))


@contextmanager
def importing_from(sources: Mapping[str, str], scratch: Path) -> Iterator[None]:
    """Within the block, importing one of these modules runs that text and not its file."""

    class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
        def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
            others = (other for other in sys.meta_path if other is not self and name in sources)
            spec = next(filter(None, (other.find_spec(name, path) for other in others)), None)
            if spec is not None:
                spec.loader = self
            return spec

        def exec_module(self, module: ModuleType) -> None:
            copy = scratch / f"{module.__name__}.py"
            copy.write_text(sources[module.__name__], encoding="utf-8")
            exec(compile(sources[module.__name__], copy, "exec"), vars(module))

    finder = Finder()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def _source_file(name: str) -> Path | None:
    top, *rest = name.split(".")
    candidates = [Path(getattr(sys.modules.get(name), "__file__", None) or "")]
    for root in getattr(sys.modules.get(top), "__path__", ()):
        place = Path(root, *rest)
        candidates.append(place / "__init__.py")
        if rest:
            candidates.append(place.with_suffix(".py"))
    return next((path for path in candidates if path.suffix == ".py" and path.is_file()), None)


def _imports(text: str, package: str) -> Iterator[str]:
    """The absolute names that may be modules which `text`, a module of `package`, imports."""
    try:
        tree = parse_quietly(text)
    except SyntaxError:  # It cannot be imported either, so nothing that it names is.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            except ImportError:
                continue
            yield base
            yield from (f"{base}.{alias.name}" for alias in node.names)

"""Classes named as `file.py:Class` or `module:Class`, and the text of the files behind them."""

import ast
import atexit
import hashlib
import importlib
import importlib.util
import shutil
import sys
import tempfile
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from tune_constraints._planning._installed_code import package_sources
from tune_constraints._wording import unknown
from tune_constraints.core import InputError, SweepError

_PACKAGE = Path(__file__).parents[1]
_local_modules: set[str] = set()


class UserCode:
    """Imports the user's classes, and collects their files so that they can run elsewhere.

    Attributes:
        files: The text of each named file and of the modules beside it that it imports.
        installed: The text of the installed modules that define the classes or their bases, and of
            those in the same packages that they import. They are not sent anywhere.
        classes: The text of the file of each class that was loaded, by the name it has in results.
    """

    def __init__(self, base: Path, flat: bool = False) -> None:
        self.base, self._flat = base, flat
        self.files: dict[str, str] = {}
        self.installed: dict[str, str] = {}
        self.classes: dict[str, str] = {}
        self._modules: dict[str, ModuleType] = {}

    @classmethod
    def unpack(cls, files: Mapping[str, str]) -> "UserCode":
        """The code of another machine or an earlier run, from its `files`."""
        if not files:
            return cls(_PACKAGE / "no-user-code", flat=True)
        folder = Path(tempfile.mkdtemp(prefix="tune-constraints-")).resolve()
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        for name, text in files.items():
            path = (folder / name).resolve()
            if not path.is_relative_to(folder):
                raise InputError(f"the stored code names a file outside its folder: {name!r}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        return cls(folder, flat=True)

    def load(self, reference: str, parent: type, setting: str) -> Any:
        """The subclass of `parent` that `reference` names."""
        where, _, name = reference.rpartition(":")
        if where not in self._modules:
            importer = self._import_file if where.endswith(".py") else self._import_module
            self._modules[where] = importer(where, setting)
        classes = {k: v for k, v in vars(self._modules[where]).items() if isinstance(v, type)}
        if name not in classes:
            fitting = [k for k, v in classes.items() if issubclass(v, parent) and v is not parent]
            raise InputError(f"{setting}: in {where}, {unknown('class', name, fitting)}")
        found = classes[name]
        if not issubclass(found, parent):
            raise InputError(f"{setting}: {reference} must be a subclass of {parent.__name__}")
        if missing := sorted(getattr(found, "__abstractmethods__", ())):
            raise InputError(f"{setting}: {reference} must define {', '.join(missing)}")
        source = Path(getattr(self._modules[where], "__file__", None) or "")
        if source.suffix == ".py" and source.is_file() and not source.is_relative_to(_PACKAGE):
            text = importlib.util.decode_source(source.read_bytes())
            self.classes[f"{parent.__name__.lower()} {getattr(found, 'name', name)}"] = text
        for base in found.__mro__:
            if issubclass(base, parent) and self._is_installed(base.__module__):
                self.installed |= package_sources(base.__module__)
        return found

    def _is_installed(self, module: str) -> bool:
        top = module.partition(".")[0]
        local = any(name == f"{top}.py" or name.startswith(f"{top}/") for name in self.files)
        return not local and top not in (_PACKAGE.name, "__main__") and not top.startswith("_user_")

    def _import_file(self, where: str, setting: str) -> ModuleType:
        path = self.base / (Path(where).name if self._flat else Path(where).expanduser())
        if not path.is_file():
            raise InputError(f"{setting}: no such file: {path}")
        path = path.resolve()
        with user_errors(f"{where} could not be imported"):
            self._collect(path, path.parent)
            mark = hashlib.sha256(str(path).encode()).hexdigest()[:8]
            module = ModuleType(f"_user_{mark}_{path.stem}")
            module.__file__ = str(path)
            sys.modules[module.__name__] = module
            exec(compile(self.files[path.name], str(path), "exec"), vars(module))
        return module

    def _import_module(self, where: str, setting: str) -> ModuleType:
        if not all(part.isidentifier() for part in where.split(".")):
            raise InputError(f"{setting}: expected file.py:Class or module:Class, found {where!r}")
        top = where.partition(".")[0]
        with user_errors(f"{where} could not be imported"):
            local = [] if top == _PACKAGE.name else _module_files(self.base, top)
            for path in local:
                self._collect(path, self.base)
            if not local and importlib.util.find_spec(top) is None:
                raise InputError(f"{setting}: no module named {top!r}, in {self.base} or installed")
            module = importlib.import_module(where)
        if not local and top != _PACKAGE.name:
            self.installed |= package_sources(where)
        return module

    def _collect(self, path: Path, root: Path) -> None:
        name, text = (
            path.relative_to(root).as_posix(),
            importlib.util.decode_source(path.read_bytes()),
        )
        if self.files.get(name) == text:
            return
        if name in self.files:
            raise InputError(f"the sweep uses two different files named {name}; rename one")
        self.files[name] = text
        _make_importable(name, root)
        for top in _imported_names(ast.parse(text, str(path))) - {_PACKAGE.name}:
            for imported in _module_files(root, top):
                self._collect(imported, root)


@contextmanager
def user_errors(what: str) -> Iterator[None]:
    """Report an exception as bad input, with the part of its traceback that is the user's own."""
    try:
        yield
    except (InputError, SweepError):
        raise
    except (Exception, SystemExit) as error:
        report = traceback.TracebackException.from_exception(error)
        theirs = [i for i, frame in enumerate(report.stack) if not _is_machinery(frame.filename)]
        if theirs or isinstance(error, SyntaxError):
            del report.stack[: theirs[0] if theirs else len(report.stack)]
        raise InputError(f"{what}:\n{''.join(report.format()).rstrip()}") from error


def _is_machinery(filename: str) -> bool:
    library = (
        Path(ast.__file__).parent,
        Path(importlib.import_module("torch").__file__ or "").parent,
    )
    return filename.startswith("<") or any(map(Path(filename).is_relative_to, (_PACKAGE, *library)))


def _make_importable(name: str, root: Path) -> None:
    """Let `import` find the file `name` in `root` before any other of that name."""
    if str(root) in sys.path:
        sys.path.remove(str(root))
    sys.path.insert(0, str(root))
    importlib.invalidate_caches()
    # An earlier sweep in this process may have imported another file of the same name.
    module = name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    if module in _local_modules:
        sys.modules.pop(module, None)
    elif module not in sys.modules:
        _local_modules.add(module)


def _imported_names(tree: ast.AST) -> set[str]:
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return {name.partition(".")[0] for name in names}


def _module_files(root: Path, top: str) -> list[Path]:
    if (root / f"{top}.py").is_file():
        return [root / f"{top}.py"]
    return sorted((root / top).rglob("*.py")) if (root / top).is_dir() else []

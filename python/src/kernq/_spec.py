"""A job as the caller gave it, and the files that it names."""

import glob
import json
import os
import posixpath
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from kernq._errors import Fault, InvalidJobError
from kernq._settings import StrPath

INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)

# The keys of a buffer that say where its contents come from.
CONTENTS = ("file", "files", "member", "format", "data", "fill", "random", "low", "high", "from")


class Spec:
    """The scheduler reports every fault of the job itself, a missing file included."""

    def __init__(self, source: Mapping[str, Any] | StrPath) -> None:
        self.file_name = "job.toml"
        self.folder = Path()
        # A file goes as it was typed unless it is changed, so that faults name its own lines.
        self.typed: bytes | None = None
        if isinstance(source, Mapping):
            self.tree: dict[str, Any] = _plain(source)
        else:
            path = Path(source)
            self.file_name, self.folder, self.typed = path.name, path.parent, path.read_bytes()
            self.tree = _parse(path)

    def fill(self, buffer: str) -> str:
        """Makes a buffer read a file of its own, and returns the name of that file."""
        self.typed = None
        self.file_name = f"{Path(self.file_name).stem}.toml"
        buffers = self.tree["buffers"] = _table(self.tree.get("buffers"))
        # A misspelt name would add a buffer that nothing reads, and leave the old data in use.
        uses = repr([self.tree.get("steps"), list(buffers.values())])
        if buffer not in buffers and buffer not in re.findall(r"\w+", uses):
            known = ", ".join(f"`{name}`" for name in buffers) or "none"
            message = f"the job neither declares nor uses a buffer `{buffer}`; it declares {known}"
            raise InvalidJobError([Fault(message, "arrays")])
        kept = _table(buffers.get(buffer)).items()
        buffers[buffer] = {k: v for k, v in kept if k not in (*CONTENTS, "like", "shape")}
        buffers[buffer]["file"] = name = f"<array {buffer}>.npy"
        return name

    def document(self) -> bytes:
        return self.typed or tomli_w.dumps(self.tree).encode()

    def files(self) -> dict[str, Path]:
        names = set(self._data_files())
        for backend in ("opencl", "cuda"):
            program = _table(self.tree.get(backend))
            sources = _strings(program.get("sources")) + _strings(program.get("headers"))
            folders = {"", *map(_folder_of, sources)}
            included = self._includes("".join(_strings(program.get("code"))), folders)
            names |= self._with_includes([*sources, *included], folders)
        uploaded = _table(self.tree.get("blobs"))
        paths = {name: self._path(name) for name in sorted(names) if name not in uploaded}
        return {name: path for name, path in paths.items() if path.is_file()}

    def _path(self, name: str) -> Path:
        """A job that was written on Windows finds its files on other systems too."""
        exact = self.folder / name
        return exact if exact.exists() else self.folder / _slashed(name)

    def _data_files(self) -> Iterator[str]:
        patterns = [it for entry in _strings(self.tree.get("inputs")) for it in self._fill(entry)]
        for buffer in map(_table, _table(self.tree.get("buffers")).values()):
            yield from _strings(buffer.get("file")) + _strings(buffer.get("expect"))
            patterns += _strings(buffer.get("files"))
        for pattern in patterns:
            yield pattern
            for match in glob.glob(_slashed(pattern), root_dir=self.folder, recursive=True):
                yield match.replace(os.sep, "/")

    def _fill(self, template: str) -> list[str]:
        """Globs for the template's files. A number is a `*`, since kernq may spell it otherwise."""
        values = {"task": 0, **_table(self.tree.get("params")), **_table(self.tree.get("sweep"))}
        globs = [template]
        for name, value in values.items():
            listed = value if isinstance(value, list) else [value]
            texts = {it if isinstance(it, str) else "*" for it in listed}
            globs = list({it.replace(f"{{{name}}}", text) for it in globs for text in texts})
        return globs

    def _with_includes(self, sources: list[str], folders: set[str]) -> set[str]:
        found: set[str] = set()
        while sources:
            name = sources.pop()
            if name not in found and self._path(name).is_file():
                found.add(name)
                text = self._path(name).read_text("utf-8-sig", errors="replace")
                sources += self._includes(text, {_folder_of(name), *folders})
        return found

    @staticmethod
    def _includes(text: str, folders: Iterable[str]) -> list[str]:
        headers = [_slashed(name) for name in INCLUDE.findall(text)]
        return [posixpath.normpath(posixpath.join(f, name)) for f in folders for name in headers]


def _slashed(name: str) -> str:
    return name.replace("\\", "/")


def _folder_of(name: str) -> str:
    return posixpath.dirname(_slashed(name))


def _parse(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text("utf-8-sig")
        return _table(json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text))
    except ValueError as error:
        raise InvalidJobError([Fault(f"{path}: {error}")]) from error


def _plain(value: Any) -> Any:
    """A copy in the types that TOML has: ranges, paths and NumPy's values are converted."""
    match value:
        case Mapping():
            return {key: _plain(item) for key, item in value.items() if item is not None}
        case range():
            return {"start": value.start, "end": value.stop, "step": value.step}
        case np.ndarray() | np.generic():
            return value.tolist()
        case np.dtype() | type():
            return np.dtype(value).name
        case list() | tuple():
            return [_plain(item) for item in value]
        case os.PathLike():
            return Path(value).as_posix()
    return value


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _strings(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [item for item in values if isinstance(item, str)]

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

from kernq._arrays import dtype_name
from kernq._errors import Fault, InvalidJobError
from kernq._settings import StrPath

BACKENDS = ("opencl", "cuda")
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
INCLUDE_FOLDER = re.compile(r"(?:^| )-I ?([^/ ].*?)(?= -|$)")

# The keys of a buffer that say where its contents come from.
CONTENTS = ("file", "files", "member", "format", "data", "fill", "random", "low", "high", "from")
REPLACED = (*CONTENTS, "columns", "like", "shape")


class Spec:
    """The scheduler reports every fault of the job itself, a missing file included."""

    def __init__(self, source: Mapping[str, Any] | StrPath, settings: Mapping[str, Any]) -> None:
        self.settings: dict[str, Any] = _plain(settings)
        self.file_name = "job.toml"
        self.folder = Path()
        # A file goes as it was typed unless it is changed, so that faults name its own lines.
        self.typed: bytes | None = None
        if isinstance(source, Mapping):
            self.tree: dict[str, Any] = _plain(source)
            self._number_code("", "")
        else:
            path = Path(source)
            self.file_name, self.folder, self.typed = path.name, path.parent, path.read_bytes()
            self.tree = _parse(path)

    def fill(self, buffer: str, ending: str) -> str:
        """Makes a buffer read a file of its own, and returns the name of that file."""
        keys = self._buffer(buffer, "arrays")
        for key in REPLACED:
            keys.pop(key, None)
        keys["file"] = name = f"<array {buffer}>.{ending}"
        return name

    def expect(self, buffer: str, ending: str, tolerances: Mapping[str, Any]) -> str:
        """As `fill`, for the contents that the buffer must end with."""
        name = f"<expected {buffer}>.{ending}"
        self._buffer(buffer, "expect").update(_plain(tolerances), expect=name)
        return name

    def sweep(self, name: str) -> None:
        """Moves a setting of many values into the job itself."""
        self._retype()
        params, sweep = _table(self.tree.get("params")), _table(self.tree.get("sweep"))
        if params.pop(name, None) is None and name not in sweep:
            raise InvalidJobError([Fault(f"the job has no param or axis `{name}`", "params")])
        self.tree["sweep"] = sweep | {name: self.settings.pop(name)}

    def _buffer(self, buffer: str, argument: str) -> dict[str, Any]:
        self._retype()
        buffers = self.tree["buffers"] = _table(self.tree.get("buffers"))
        # A misspelt name would add a buffer that nothing reads, and leave the old data in use.
        values = [_table(self.tree.get(key)) for key in ("params", "sweep", "derived")]
        uses = set(_words([self.tree.get("steps"), buffers])).difference(*values)
        if buffer not in buffers and buffer not in uses:
            known = ", ".join(f"`{name}`" for name in buffers) or "none"
            message = f"the job neither declares nor uses a buffer `{buffer}`; it declares {known}"
            raise InvalidJobError([Fault(message, argument)])
        keys = buffers[buffer] = _table(buffers.get(buffer))
        return keys

    def _retype(self) -> None:
        """Has the job sent as a new document, whose `code` keeps the lines that the user sees."""
        if self.typed is not None:
            self._number_code(self.file_name, self.typed.decode("utf-8-sig"))
            # Under another name, since the lines in messages are not those of the new document.
            stem = Path(self.file_name).stem
            self.tree.setdefault("name", stem)
            self.typed, self.file_name = None, f"{stem}.sent.toml"

    def _number_code(self, file_name: str, text: str) -> None:
        for key, program in self._programs():
            if isinstance(code := program.get("code"), str):
                start = text.replace("\r\n", "\n").find(code.replace("\r\n", "\n"))
                line = 1 + text.replace("\r\n", "\n").count("\n", 0, max(start, 0))
                place = json.dumps(file_name if start >= 0 else f"{key}.code")
                program["code"] = f"#line {line} {place}\n{code}"

    def _programs(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for prefix, table in (("", self.tree), ("reference.", _table(self.tree.get("reference")))):
            yield from ((prefix + it, _table(table[it])) for it in BACKENDS if it in table)

    def document(self) -> bytes:
        return self.typed or tomli_w.dumps(self.tree, multiline_strings=True).encode()

    def files(self) -> dict[str, Path]:
        names = set(self._data_files())
        for _, program in self._programs():
            headers = program.get("headers")
            named = _strings(program.get("sources")) + _strings(headers)
            sources = self._matches([*named, *_strings(list(_table(headers).values()))])
            options = " ".join(_strings(program.get("options")))
            folders = {"", *map(_folder_of, sources), *INCLUDE_FOLDER.findall(options)}
            included = self._includes("".join(_strings(program.get("code"))), folders)
            names |= self._with_includes([*sources, *included], folders)
        uploaded = _table(self.tree.get("blobs"))
        paths = {name: self._path(name) for name in sorted(names) if name not in uploaded}
        return {name: path for name, path in paths.items() if path.is_file()}

    def _path(self, name: str) -> Path:
        """A job that was written on Windows finds its files on other systems too."""
        exact = self.folder / name
        return exact if exact.exists() else self.folder / _slashed(name)

    def _data_files(self) -> list[str]:
        names, patterns = [], _strings(self.tree.get("inputs"))
        for buffer in map(_table, _table(self.tree.get("buffers")).values()):
            names += _strings(buffer.get("file")) + _strings(buffer.get("expect"))
            patterns += _strings(buffer.get("files"))
        for axis in map(_table, _table(self.tree.get("sweep")).values()):
            patterns += _strings(axis.get("files"))
        globs = [it for pattern in patterns for it in self._fill(pattern)]
        return self._matches(names) + globs + self._glob(globs)

    def _matches(self, names: list[str]) -> list[str]:
        """The names, and the files that those with a `{name}` may stand for."""
        globs = [it for name in names if "{" in name for it in self._fill(name)]
        return names + globs + self._glob(globs)

    def _glob(self, patterns: list[str]) -> list[str]:
        found = (glob.glob(_slashed(it), root_dir=self.folder, recursive=True) for it in patterns)
        return [match.replace(os.sep, "/") for matches in found for match in matches]

    def _fill(self, template: str) -> list[str]:
        """Globs for the template's files. A number is a `*`, since kernq may spell it otherwise."""
        values = {"task": 0, **dict.fromkeys(_table(self.tree.get("derived")), 0)}
        values |= _table(self.tree.get("params")) | _table(self.tree.get("sweep")) | self.settings
        globs = [template]
        for name, value in values.items():
            listed = _table(value).get("files", value)
            listed = listed if isinstance(listed, list) else [listed]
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


def _plain(value: Any, is_argument: bool = False) -> Any:
    """A copy in the types that TOML has: ranges, paths, dtypes and NumPy's values are converted."""
    match value:
        case np.generic() if is_argument and not isinstance(value, str):
            number = value.item() if isinstance(value, np.number | np.bool_) else float(value)  # type: ignore[arg-type, unused-ignore]
            return {dtype_name(value.dtype): _plain(number)}
        case np.ndarray() | np.generic():
            return _plain(value.tolist())
        case str() | int() | float():
            return value
        case complex():
            return [value.real, value.imag]
        case list() | tuple():
            return [_plain(item, is_argument) for item in value]
        case Mapping():
            given = ((key, item) for key, item in value.items() if item is not None)
            return {key: _plain(item, key in ("args", "struct")) for key, item in given}
        case range():
            return {"start": value.start, "end": value.stop, "step": value.step}
        case os.PathLike():
            return Path(value).as_posix()
    is_dtype = isinstance(value, np.dtype | type) or type(value).__name__ == "dtype"
    return dtype_name(value) if is_dtype else value


def _words(value: Any) -> Iterator[str]:
    """Those of the strings that may name a buffer."""
    if isinstance(value, dict):
        value = [it for key, it in value.items() if key not in ("kernel", "dtype", "file", "for")]
    if isinstance(value, list):
        yield from (word for item in value for word in _words(item))
    elif isinstance(value, str):
        yield from re.findall(r"\w+", value)


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _strings(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [item for item in values if isinstance(item, str)]

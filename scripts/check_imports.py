"""Fails if sibling modules of a crate import each other, directly or in a ring.

Cargo keeps crates from doing so, and this does the same inside each. Tests are left out.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]

USE = re.compile(r"^\s*(pub(?:\(\w+\))? )?use ((?:crate|super|self)::[^;]*);", re.MULTILINE)
INLINE_PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")
INNERMOST_GROUP = re.compile(r"((?:\w+::)*)\{([^{}]*)\}")


def code_of(file: Path) -> str:
    text = re.split(r"^#\[cfg\(.*\btest\b.*\nmod tests \{", file.read_text(), flags=re.MULTILINE)[0]
    return re.sub(r"//.*", "", text)


def paths_in(tree: str) -> list[str]:
    """Spells out `a::{b, c}` as `a::b` and `a::c`."""
    tree = re.sub(r" as \w+|\s", "", tree)
    while group := INNERMOST_GROUP.search(tree):
        leaves = (group[1] + leaf for leaf in group[2].split(",") if leaf)
        tree = tree.replace(group[0], ",".join(leaves), 1)
    return tree.split(",")


def absolute(path: str, inside: Module) -> Module:
    for part in path.split("::"):
        steps: dict[str, Module] = {"crate": (), "super": inside[:-1], "self": inside}
        inside = steps.get(part, (*inside, part))
    return inside


def imports(source: Path) -> Iterator[tuple[Module, Module]]:
    """Pairs each module with what it names, seen through the modules that pass a name on."""
    named: list[tuple[Module, Module]] = []
    passed_on: dict[Module, Module] = {}
    for file in source.rglob("*.rs"):
        parts = file.relative_to(source).with_suffix("").parts
        module = parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts
        if "tests" in module:
            continue
        code = code_of(file)
        for _, tree in USE.findall(code):
            for target in (absolute(path, module) for path in paths_in(tree)):
                passed_on[(*module, *target[-1:])] = target
                named.append((module, target))
        named += [(module, absolute(it, module)) for it in INLINE_PATH.findall(USE.sub("", code))]
    for module, target in named:
        yield module, target
        if target in passed_on:
            yield module, passed_on[target]


def rings(source: Path) -> Iterator[list[Module]]:
    graph: dict[Module, set[Module]] = defaultdict(set)
    for module, target in imports(source):
        forks = (at for at, (a, b) in enumerate(zip(module, target, strict=False)) if a != b)
        if (fork := next(forks, None)) is not None:
            graph[module[: fork + 1]].add(target[: fork + 1])
    while True:
        try:
            TopologicalSorter(graph).prepare()
            return
        except CycleError as error:
            ring: list[Module] = error.args[1][::-1]
            graph[ring[0]].remove(ring[1])
            yield ring


def main() -> int:
    root = Path(__file__).parent.parent
    sources = sorted([*root.glob("*/src"), *root.glob("*/*/src")])
    found = [(source, ring) for source in sources for ring in rings(source)]
    for source, ring in found:
        print(f"{source.relative_to(root)}:", " imports ".join("::".join(it) for it in ring))
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Checks that each folder includes only the layers that its dewar_layer() call names.

The layers that those use count too. The calls must form no cycle, and no folder may hold more than
MOST_FILES files. Outside storage/, only storage's interface may be included.
"""

import re
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

LAYERED = ("storage", "proto", "server")
STORAGE_INTERFACE = {"storage", "storage/base", "storage/types"}
MOST_FILES = 40


def read_layers(root: Path) -> dict[str, set[str]]:
    """The layers that each one uses directly."""
    layers = {}
    for top in LAYERED:
        for lists in (root / top).rglob("CMakeLists.txt"):
            for call in re.findall(r"^\s*dewar_layer\(([^)]*)\)", lists.read_text(), re.MULTILINE):
                name, *words = call.split("LINKS")[0].split()
                layers[name] = set(words) - {"USES"}
    return layers


def folder_faults(root: Path, folder: Path, allowed: dict[str, set[str]]) -> list[str]:
    name = str(folder.relative_to(root))
    sources = [path for path in sorted(folder.iterdir()) if path.suffix in (".h", ".cpp")]
    faults = []
    if len(sources) > MOST_FILES:
        faults.append(f"{name} has {len(sources)} files: split it")
    # A program's main.cpp stands above every layer.
    sources = [path for path in sources if path.name != "main.cpp"]
    if sources and name not in allowed:
        return [*faults, f"{name} has no dewar_layer() call"]
    for source in sources:
        for header in re.findall(r'^#include "([^"]+)"', source.read_text(), re.MULTILINE):
            other = str(Path(header).parent)
            internal = other.startswith("storage/") and other not in STORAGE_INTERFACE
            if other not in allowed[name] or (internal and not name.startswith("storage")):
                faults.append(f"{source.relative_to(root)} may not include {header}")
    return faults


def find_faults(root: Path) -> list[str]:
    layers = read_layers(root)
    allowed: dict[str, set[str]] = {}
    try:
        for name in TopologicalSorter(layers).static_order():
            allowed[name] = {name}.union(*(allowed[used] for used in layers.get(name, ())))
    except CycleError as error:
        return [f"these layers use each other: {', '.join(error.args[1])}"]
    folders = [path for top in LAYERED for path in sorted((root / top).glob("**/"))]
    return [fault for folder in folders for fault in folder_faults(root, folder, allowed)]


def main() -> None:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parent.parent
    if faults := find_faults(root):
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()

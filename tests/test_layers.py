"""Imports point from higher layers to lower ones, and form no cycle."""

import ast
from graphlib import TopologicalSorter

from tests.support.processes import ROOT

LAYERS = [
    "kernels",
    "distributed",
    "data",
    "learners",
    "boosting",
    "models",
    "explain",
    "sklearn",
    "dashboard",
    "io",
    "cli",
]
COMMANDS = {"train", "predict"}


def get_module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def get_import_graph():
    """Each module's imports from the package, including those inside functions and those for type checking."""
    paths = {get_module_name(path): path for path in ROOT.glob("torchboost/**/*.py")}
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module in paths:
                submodules = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[module] |= {name if name in paths else node.module for name in submodules}
    return graph


def get_layer(module):
    """The package itself exports the models."""
    name = module.split(".")[1] if "." in module else "models"
    return LAYERS.index("cli" if name in COMMANDS else name)


def test_imports_point_to_lower_layers():
    imports = [(module, imported) for module, modules in get_import_graph().items() for imported in modules]
    assert [(module, imported) for module, imported in imports if get_layer(imported) > get_layer(module)] == []


def test_there_is_no_import_cycle():
    graph = get_import_graph()
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)  # a cycle raises CycleError

"""Imports point one way."""

import ast
import re
import sys

from support import ROOT

PACKAGE = ROOT / "src" / "opscope"
LAYERS = [
    *["__main__", "cli", "api", "tuning", "nvprof", "launch", "report", "comparison", "diagnosis"],
    *["analysis", "readers", "assembly", "vocabulary", "model", "units", "errors", "agent"],
]
# The public conveniences, which import what they need only when they are called.
UPWARD = {
    ("model/__init__.py", "__str__"),
    ("model/__init__.py", "_repr_html_"),
    ("model/__init__.py", "to_pandas"),
    ("comparison/result.py", "__str__"),
}


def imports(node, function=None):
    """Each imported name's parts, and the function that imports it."""
    if isinstance(node, ast.Import):
        yield from ((alias.name.split("."), function) for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and not node.level:
        yield from (([*node.module.split("."), alias.name], function) for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imports(child, node.name if isinstance(node, ast.FunctionDef) else function)


def parsed(pattern):
    for path in PACKAGE.glob(pattern):
        if path != PACKAGE / "__init__.py":
            yield path.relative_to(PACKAGE), ast.parse(path.read_text())


def layer(name):
    return LAYERS.index(name.removesuffix(".py"))


def test_no_layer_imports_one_above_it():
    upward = {
        (path.as_posix(), function)
        for path, tree in parsed("**/*.py")
        for name, function in imports(tree)
        if name[0] == "opscope" and name[1:] not in ([], ["__version__"])
        if layer(name[1]) < layer(path.parts[0])
    }
    assert upward == UPWARD


def test_the_page_lists_the_layers_in_their_order():
    page = (ROOT / "docs" / "architecture.md").read_text()
    table = page.partition("| `src/opscope/` |")[2].partition("\n\n")[0]
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE))
    assert re.findall(r"`(\w+)", first_cells) == LAYERS[1:]


def test_the_agent_imports_only_the_standard_library():
    imported = {name[0] for _, tree in parsed("agent/**/*.py") for name, _ in imports(tree)}
    assert "posix" in imported and imported <= sys.stdlib_module_names

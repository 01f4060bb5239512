"""PyTorch's private names are in one module, which refuses a PyTorch that lacks one."""

import ast
import re

from support import ROOT

SOURCE = [*ROOT.glob("harness/**/*.py"), *ROOT.glob("workloads/**/*.py")]
# A named tuple's, a base class's, Lightning's, Transformers' and Python's.
NOT_PYTORCHS = {"_replace", "_asdict", "_state", "_trainer", "_model_mapping", "_getframe"}


def private_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            yield from re.findall(r"^_[a-zA-Z]\w*", node.attr)
        elif isinstance(node, (ast.Import, ast.ImportFrom)) and "ampbench" not in ast.unparse(node):
            yield from re.findall(r"[. ](_[a-zA-Z]\w*)", ast.unparse(node))


def test_only_one_module_uses_them():
    with_torch = [path for path in SOURCE if re.search(r"^ *(import|from) torch\b", path.read_text(), re.M)]
    users = {path.name: set(private_names(path)) - NOT_PYTORCHS for path in with_torch}
    assert [name for name, found in users.items() if found] == ["internals.py"], users


def test_the_source_uses_no_mock():
    assert not [path for path in SOURCE if "unittest" in path.read_text()]

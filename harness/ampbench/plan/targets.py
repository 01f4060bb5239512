"""Targets: a workload's name, or the user's own function, in a file, in a module or from Python."""

import ast
import hashlib
import importlib.util
from dataclasses import dataclass, replace
from pathlib import Path

from ampbench import plugins
from ampbench.errors import UsageError
from ampbench.plan import live_targets
from ampbench.plan.cell import GRAPH, MAIN, Target
from ampbench.plan.interpreters import training_frameworks
from ampbench.protocols.workload import SERVING_MODES, Size, Workload
from ampbench.text import without_home

DEFAULT_FRAMEWORK, ONNX_FRAMEWORK = "torch", "onnxruntime"
FILE_BATCH_SIZE = 32
MAX_FILE_BYTES = 2**20


@dataclass(frozen=True)
class ChosenTarget:
    """A target as the user named it, with what planning needs before it has any cell."""

    name: str
    workload: Workload
    own_file: bool = False  # its function takes whatever --shape gives
    default_framework: str = DEFAULT_FRAMEWORK
    batch_is_fixed: bool = False

    @property
    def builder(self) -> str:
        return self.workload.builders[self.default_framework]

    @property
    def owns_loop(self) -> bool:
        return Target.of(self.builder).owns_loop


def resolve(name: str) -> ChosenTarget:
    if name.lower().endswith(".onnx"):
        return _onnx_file(name)
    file, _, function = name.rpartition(":")
    if file.endswith(".py"):
        path = Path(file).expanduser().absolute()
        return _own(name, f"{without_home(str(path))}:{function}", _inspect(path, file, function))
    if name.startswith(live_targets.PREFIX):
        builder, packages, batch_size = live_targets.find(name)
        return _own(name, builder, packages, batch_size)
    family, _, model = name.partition(":")
    if family not in plugins.workloads:
        found = module_file(family)
        return _own(name, name, _inspect(found, family, function) if found else set())
    workload = plugins.workloads[family]
    if model:
        folder = Path(model).expanduser()
        if model.startswith(("/", ".", "~")) and not folder.is_dir():
            raise UsageError(f"There is no folder {model}.")
        model = without_home(str(folder.absolute())) if folder.is_dir() else model
        workload = replace(workload, arguments={**workload.arguments, "name": model})
    framework = DEFAULT_FRAMEWORK if DEFAULT_FRAMEWORK in workload.builders else next(iter(workload.builders))
    return ChosenTarget(name, workload, default_framework=framework)


def _own(name: str, builder: str, packages: set[str], batch_size: int | None = None) -> ChosenTarget:
    """Its framework is the one among `packages`, if there is just one."""
    size, builders = Size(batch_size or FILE_BATCH_SIZE), dict.fromkeys(plugins.frameworks, builder)
    found = frameworks_among(packages)
    framework = found[0] if len(found) == 1 else DEFAULT_FRAMEWORK
    workload = Workload(name, builders, size, size, modes=("train", *SERVING_MODES))
    return ChosenTarget(name, workload, True, framework, batch_size is not None)


def frameworks_among(packages: set[str]) -> list[str]:
    """Gives the frameworks in which models are written, of the packages that a file imports."""
    return [name for name in training_frameworks() if packages & set(plugins.frameworks[name].modules)]


def _onnx_file(name: str) -> ChosenTarget:
    if not (path := Path(name).expanduser().absolute()).is_file():
        raise UsageError(f"There is no file {name}.")
    engines = [engine for engine, framework in plugins.frameworks.items() if framework.takes_onnx]
    builders = dict.fromkeys(engines, f"{without_home(str(path))}:{GRAPH}")
    workload = Workload(name, builders, Size(1), Size(1), modes=("infer",))
    return ChosenTarget(name, workload, own_file=True, default_framework=ONNX_FRAMEWORK)


def _inspect(path: Path, title: str, function: str) -> set[str]:
    """Checks that the file has the function, and gives the packages that it imports."""
    if not (tree := parsed(path)):
        return set()
    _check_function(tree, title, function.partition(".")[0])
    return imported_packages(tree)


def parsed(path: Path) -> ast.Module | None:
    source = _read(path)
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        return None  # the worker's Python may differ; if not, it shows the error


def imported_packages(tree: ast.Module) -> set[str]:
    imported = {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module or "" for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    return {module.partition(".")[0] for module in imported}


def module_file(module: str) -> Path | None:
    """Finds it as a worker will, but without importing it. Gives None if it is not in this environment."""
    top, *inner = module.split(".")
    spec = importlib.util.find_spec(top)
    installed = [*(spec.submodule_search_locations or [str(spec.origin).removesuffix(".py")])] if spec else []
    for package in (Path(top), Path("src", top), *map(Path, installed)):
        stem = package.joinpath(*inner).absolute()
        if found := [path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()]:
            return found[0]
    return None


def source_file(builder: str) -> Path | None:
    """Gives the file that holds the user's own builder."""
    target = Target.of(builder)
    if target.is_exported or target.is_in_python_file:
        return Path(target.source).expanduser()
    if target.is_temporary:
        return None
    return (target.runs_as_module and module_file(f"{target.source}.{MAIN}")) or module_file(target.source)


def file_digest(builder: str) -> str:
    """The digest is empty if the builder has no file here."""
    if not (path := source_file(builder)):
        return ""
    return digest_of(path) if Target.of(builder).is_exported else hashlib.sha256(_read(path)).hexdigest()


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read(path: Path) -> bytes:
    if not path.is_file():
        raise UsageError(f"There is no file {path}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UsageError(f"{path} is over 1 MiB. Import the model from a smaller file.")
    return path.read_bytes()


def _check_function(tree: ast.Module, file: str, function: str) -> None:
    """Catches a misspelt function without running the file, which only a worker may do."""
    bound = set()
    for node in ast.walk(tree):
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            bound.add(node.name)
        elif isinstance(node, ast.alias):
            bound.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bound.add(node.id)
    if not {function, "*"} & bound:
        functions = ", ".join(node.name for node in tree.body if isinstance(node, ast.FunctionDef))
        choices = f"Choose from: {functions}." if functions else "It defines none."
        raise UsageError(f"{file} has no function {function!r}. {choices}")

"""The rules that keep the source easy to find one's way in. docs/architecture.md explains them."""

import ast
import sys
import tomllib
from collections import Counter, defaultdict
from graphlib import CycleError, TopologicalSorter
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.harness import ROOT

LAYERS = [
    "metaflow_sandbox metaflow_prompts",
    "errors usage display secrets fake_values prompt_files",
    "outcome",
    "events failures problems",
    "images",
    "data",
    "settings",
    "models store tools tracing isolation workflow_files",
    "items corrections changes",
    "architect testing rehearsal staging",
    "execution",
    "runs",
    "workers evals replay",
    "compare results",
    "api",
    "metaflow",
    "studio mcp_server",
    "cli",
    "__main__",
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}
FRONT_ENDS = {"cli", "studio", "mcp_server"}
BEHIND_THE_API = {"runs", "execution", "rehearsal", "isolation", "store", "models", "tools", "architect", "workers"}
BEHIND_THE_API |= {"items", "compare", "corrections", "replay", "results", "staging"}
MAX_FILES = 18
# Each of these is the name of two released classes, so neither can be renamed.
RELEASED_TWICE = {"Agent", "Request", "ToolCall"}


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("sandbox.").removesuffix(".__init__")


SOURCES = sorted([*ROOT.glob("metaflow/**/*.py"), *ROOT.glob("sandbox/**/*.py")])
TREES = {module_of(path): ast.parse(path.read_bytes()) for path in SOURCES}


def imported_by(module):
    """Every module that it imports, those inside functions and those for the type checker included."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in TREES else node.module for name in names)


def part_of(module):
    package, _, rest = module.partition(".")
    return rest.partition(".")[0] if package == "metaflow" and rest else package


def test_every_part_has_a_layer():
    assert {part_of(module) for module in TREES} == RANK.keys() - {"metaflow_prompts"}


def test_a_part_imports_only_from_lower_layers():
    wrong = [
        f"{module} imports {other}"
        for module in TREES
        for other in imported_by(module)
        if part_of(other) != part_of(module) and RANK.get(part_of(other), -1) >= RANK[part_of(module)]
    ]
    assert wrong == []


def test_front_ends_reach_a_run_only_through_the_api():
    wrong = [
        f"{module} imports {other}"
        for module in TREES
        for other in imported_by(module)
        if part_of(module) in FRONT_ENDS and part_of(other) in BEHIND_THE_API
    ]
    assert wrong == []


def test_no_files_import_each_other_in_a_circle():
    try:
        TopologicalSorter({module: set(imported_by(module)) - {module} for module in TREES}).prepare()
    except CycleError as error:
        pytest.fail(" is imported by ".join(error.args[1]))


def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = sum(project["optional-dependencies"].values(), project["dependencies"])
    declared = {canonicalize_name(Requirement(each).name) for each in requirements}
    providers = packages_distributions()
    packages = {other.partition(".")[0] for module in TREES for other in imported_by(module)}
    undeclared = [
        package
        for package in sorted(packages - sys.stdlib_module_names)
        # An extra that is not installed here cannot say which packages it provides.
        if not package.startswith("metaflow")
        and package in providers
        and declared.isdisjoint(map(canonicalize_name, providers[package]))
    ]
    assert undeclared == []


def test_a_folder_can_be_taken_in_at_a_glance():
    files = Counter(path.parent.relative_to(ROOT) for path in [*SOURCES, *ROOT.glob("metaflow/**/*.js")])
    assert {folder: count for folder, count in files.items() if count > MAX_FILES} == {}


def test_a_class_name_has_one_meaning():
    modules = defaultdict(list)
    for module, tree in TREES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                modules[node.name].append(module)
    assert {name: each for name, each in modules.items() if len(each) > 1 + (name in RELEASED_TWICE)} == {}


def test_every_file_says_what_it_is_for():
    assert [module for module, tree in TREES.items() if not ast.get_docstring(tree)] == []

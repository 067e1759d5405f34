import ast
from pathlib import Path

import spamsift

SOURCE_DIRECTORY = Path(spamsift.__file__).parent
# Each package may import only itself and earlier packages. "" is the top-level modules.
PACKAGE_ORDER = [
    "",
    "checkpoint",
    "text",
    "inference",
    "readers",
    "data",
    "evaluation",
    "report",
    "campaigns",
    "adaptation",
    "training",
    "server",
    "cli",
]
ENTRY_POINTS = {"__init__.py", "__main__.py", "estimator.py"}


def list_imported_names(path):
    """Return the dotted name of everything that `path` imports, including inside functions."""
    names = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return names


def test_packages_import_only_earlier_packages_and_only_training_imports_torch():
    violations, packages = [], set()
    for path in SOURCE_DIRECTORY.rglob("*.py"):
        relative_path = path.relative_to(SOURCE_DIRECTORY)
        package = relative_path.parts[0] if len(relative_path.parts) > 1 else ""
        packages.add(package)
        later_packages = PACKAGE_ORDER[PACKAGE_ORDER.index(package) + 1 :]
        forbidden_modules = [] if package == "training" else ["torch"]
        if str(relative_path) not in ENTRY_POINTS:
            forbidden_modules += [f"spamsift.{name}" for name in later_packages]
        violations += [
            f"{relative_path} imports {name}"
            for name in list_imported_names(path)
            if any(f"{name}.".startswith(f"{module}.") for module in forbidden_modules)
        ]
    assert packages == set(PACKAGE_ORDER)
    assert violations == []

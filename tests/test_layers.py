"""The rules on imports that docs/architecture.md states."""

import ast
from pathlib import Path

import pytest

import vlm_audit

PACKAGE = Path(vlm_audit.__file__).parent
CORE = ("sources", "backends", "stats")


def imports_of(folder):
    nodes = [node for path in folder.rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    plain = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return plain | {node.module for node in nodes if isinstance(node, ast.ImportFrom)}


@pytest.mark.parametrize("layer", CORE)
def test_core_layers_import_neither_kedro_nor_one_another(layer):
    banned = ("kedro", "vlm_audit.pipelines", *(f"vlm_audit.{other}" for other in CORE if other != layer))
    assert not [name for name in imports_of(PACKAGE / layer) if name.startswith(banned)]


@pytest.mark.parametrize(
    "folder", [path.parent for path in PACKAGE.glob("pipelines/*/pipeline.py")], ids=lambda f: f.name
)
def test_pipelines_do_not_import_one_another(folder):
    used = {name.split(".")[2] for name in imports_of(folder) if name.startswith("vlm_audit.pipelines.")}
    assert used == {folder.name}

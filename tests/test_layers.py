import ast

from tests.support import ROOT

BELOW = {
    "format": set(),
    "order": {"format"},
    "encoders": {"format"},
    "sources": {"format"},
    "writers": {"format", "order", "encoders", "sources"},
    "readers": {"format", "order", "encoders"},
    "legacy": {"format", "encoders", "writers", "readers"},
}


def test_imports_point_one_way():
    for layer, allowed in BELOW.items():
        for file in (ROOT / "tokmap" / layer).glob("*.py"):
            modules = [
                node.module for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.ImportFrom)
            ]
            used = {module.split(".")[1] for module in modules if module.startswith("tokmap.")}
            assert used <= allowed | {layer, "errors", "arguments", "background"}, file

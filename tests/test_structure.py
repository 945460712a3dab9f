"""Rules for all of the Python source that the import contracts cannot state."""

import ast
import graphlib
from collections import Counter

import grimp

from tests.support.tools import REPOSITORY


def test_no_imports_go_in_a_circle_even_lazily_or_for_types():
    graph = grimp.build_graph("glmon", cache_dir=None)
    imported = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    order = list(graphlib.TopologicalSorter(imported).static_order())
    assert order.index("glmon.tui.state.screen") < order.index("glmon.tui.dialogs.dialog")


def test_no_two_classes_share_a_name():
    names = Counter(
        node.name
        for path in (REPOSITORY / "src" / "glmon").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ClassDef)
    )
    assert names["Batch"] == 1
    assert [name for name, count in names.items() if count > 1] == []

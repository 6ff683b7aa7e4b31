from graphlib import TopologicalSorter

import grimp


def test_no_module_imports_itself_by_any_route():
    """import-linter compares siblings, so it misses a circle through a package's `__init__`."""
    graph = grimp.build_graph("agentd", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # raises on a circle, and names it
    assert order.index("agentd.ctl.ssh") < order.index("agentd.ctl.remote")

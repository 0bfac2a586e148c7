"""import-linter checks the layers. It cannot see a cycle of files within one of them."""

import graphlib

import grimp


def test_no_files_import_each_other():
    graph = grimp.build_graph("volgrow", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    imports["volgrow"].remove("volgrow.library")  # only for type checkers
    order = list(graphlib.TopologicalSorter(imports).static_order())  # raises CycleError, with the files
    assert order.index("volgrow.core.errors") < order.index("volgrow.cli.app")

"""A contract for import-linter. Its own `protected` type would need one entry for each package."""

from importlinter import Contract, ContractCheck, fields, output
from importlinter.application import contract_utils


class ThroughInit(Contract):
    """No package directly under `container` has its modules imported from outside itself."""

    container = fields.StringField()
    ignore_imports = fields.SetField(subfield=fields.ImportExpressionField(), required=False)

    def check(self, graph, verbose):
        contract_utils.remove_ignored_imports(
            graph, self.ignore_imports, contract_utils.AlertLevel.ERROR
        )
        crossings = []
        for package in graph.find_children(self.container):
            inner = graph.find_descendants(package)
            for module in inner:
                outsiders = graph.find_modules_that_directly_import(module) - inner - {package}
                crossings += [f"{importer} -> {module}" for importer in outsiders]
        return ContractCheck(kept=not crossings, metadata={"crossings": sorted(crossings)})

    def render_broken_contract(self, check):
        for crossing in check.metadata["crossings"]:
            output.print_error(crossing, bold=False)

"""Summarize one source file: a digest of each definition, and the names, strings and paths that it uses.

An import target is written `module:attribute.attribute`, where the module may be relative and the attributes empty.
"""

import ast
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from simyard.store.code_fingerprint import path_literals
from simyard.store.digests import hash_bytes

IMPORT_EFFECTS = "<import effects>"
"""The symbol that holds the top-level statements that define no name, such as `torch.manual_seed(0)`."""
MAIN_BLOCK = "<main block>"

_MAX_STRING_LENGTH = 2048
_WORKSPACE_NAMES = ("work", "workspace")
_MUTATING_METHODS = {"add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_DOCUMENTED = (ast.Module, *_DEFINITIONS)
_DOCSTRING_ACCESS = re.compile(r"'(__doc__|getdoc)'")
_IMPORTS = (ast.Import, ast.ImportFrom)

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


@dataclass
class Symbol:
    """Every statement that defines one module-level name, or one nested function or class."""

    digests: list[str] = field(default_factory=list)
    """One for each statement, without comments, docstrings, imports or layout."""
    references: list[str] = field(default_factory=list)
    """Dotted module-level names and import targets, in source order."""
    imports: list[str] = field(default_factory=list)
    """Modules that the statements import when they run."""
    strings: list[str] = field(default_factory=list)
    path_patterns: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)
    """Names, strings and patterns in the paths that it writes to."""
    mutated: list[str] = field(default_factory=list)
    """Module-level names and import targets that it assigns to or modifies in place."""
    is_variable: bool = False
    reads_docstrings: bool = False


@dataclass
class ModuleSummary:
    digest: str = ""
    docstring_digest: str = ""
    symbols: dict[str, Symbol] = field(default_factory=dict)
    """By qualified name."""
    bindings: dict[str, list[str]] = field(default_factory=dict)
    """The import targets of each module-level name; `*` has those of star imports."""
    imports: list[str] = field(default_factory=list)
    literals: dict[str, str] = field(default_factory=dict)
    """The `repr` of each variable or `Class.attribute` that is assigned a literal."""


def summarize_source(source: bytes, filename: str) -> ModuleSummary:
    """Parse a module. Raises SyntaxError if it is not valid Python."""
    tree = ast.parse(source, filename)
    docstrings = [ast.get_docstring(node, clean=False) for node in ast.walk(tree) if isinstance(node, _DOCUMENTED)]
    analyzer = _Analyzer(tree)
    for statement in tree.body:
        analyzer.add_statement(statement)
    summary = analyzer.summary
    summary.docstring_digest = hash_bytes(repr(docstrings).encode())
    for symbol in summary.symbols.values():
        for values in (symbol.references, symbol.strings, symbol.path_patterns, symbol.written, symbol.mutated):
            values[:] = dict.fromkeys(values)
    summary.digest = hash_bytes(
        repr([summary.bindings, [(symbol.digests, symbol.references) for symbol in summary.symbols.values()]]).encode()
    )
    return summary


def _get_dotted_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute):
        return (owner := _get_dotted_name(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _walk_scope(node: ast.AST) -> Iterator[ast.AST]:
    """Yield `node` and its descendants, without entering nested functions, classes or comprehension targets."""
    stack = [node]
    while stack:
        yield (node := stack.pop())
        if not isinstance(node, (*_DEFINITIONS, ast.Lambda, ast.comprehension)):
            stack += ast.iter_child_nodes(node)


def _get_assigned_name(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    return node.name if isinstance(node, (*_DEFINITIONS, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)) else None


def _list_imports(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str, str]]:
    """Yield the bound name, its import target, and the imported module."""
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            yield alias.asname or alias.name, f"{module}:{alias.name.strip('*')}", module
        else:
            top_level = alias.name.partition(".")[0]
            yield alias.asname or top_level, f"{alias.name if alias.asname else top_level}:", alias.name


def _get_modified_name(node: ast.AST) -> str | None:
    """Return `x` for `x[0] = 1`, `x.a = 1` or `x.update(...)`."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _MUTATING_METHODS:
        node = node.func.value
    elif not isinstance(node, ast.Subscript | ast.Attribute) or isinstance(node.ctx, ast.Load):
        return None
    while isinstance(node, ast.Subscript):
        node = node.value
    return _get_dotted_name(node)


@dataclass
class _Scope:
    qualname: str
    """The prefix of the qualified names of the definitions inside."""
    local_names: set[str] = field(default_factory=set)
    global_names: set[str] = field(default_factory=set)
    bindings: dict[str, list[str]] = field(default_factory=dict)
    assignments: dict[str, ast.expr] = field(default_factory=dict)


class _Analyzer(ast.NodeVisitor):
    """Collects the facts of each symbol, and removes from the tree what must not affect its digest."""

    def __init__(self, tree: ast.Module) -> None:
        self.summary = ModuleSummary()
        self._symbols: list[Symbol] = []
        self._scopes = [_Scope("")]
        self._collects_strings = True
        self._defined_names = set()
        self._module_scope = _Scope("")
        for statement in tree.body:
            if isinstance(statement, ast.Assign):
                _add_local_names(self._module_scope, statement)
            for node in _walk_scope(statement):
                if isinstance(node, _IMPORTS):
                    for name, target, module in _list_imports(node):
                        self.summary.bindings.setdefault(name, []).append(target)
                        self.summary.imports += [module, target.replace(":", "" if module[-1] == "." else ".")]
                elif name := _get_assigned_name(node) or "":
                    self._defined_names.add(name)
        self._flow_names = {
            statement.name
            for statement in tree.body
            if isinstance(statement, ast.FunctionDef)
            and any(self._is_simyard_name(decorator, "pipeline") for decorator in statement.decorator_list)
        }

    def add_statement(self, statement: ast.stmt) -> None:
        """Add a top-level statement to the symbols of the names that it defines or modifies."""
        condition = ast.unparse(statement.test) if isinstance(statement, ast.If) else ""
        if isinstance(statement, _IMPORTS) or _is_docstring(statement) or condition.endswith("TYPE_CHECKING"):
            return
        nodes = list(_walk_scope(statement))
        names = {name for node in nodes if (name := _get_assigned_name(node))}
        if isinstance(statement, _DEFINITIONS):
            names |= self._get_extended_names(statement)
        elif condition == "__name__ == '__main__'" or (not names and self._runs_flow(nodes)):
            names = {MAIN_BLOCK}
        else:
            names |= {name for node in nodes if isinstance(node, _IMPORTS) for name, _, _ in _list_imports(node)}
            for node in nodes:
                names |= self._get_affected_names(node)
        self._add_literals(statement, "")
        symbols = [self.summary.symbols.setdefault(name, Symbol()) for name in sorted(names or {IMPORT_EFFECTS})]
        for symbol in symbols:
            symbol.is_variable |= not isinstance(statement, _DEFINITIONS)
        with self._collect(statement, symbols):
            self.visit(statement)

    def _runs_flow(self, nodes: list[ast.AST]) -> bool:
        return any(isinstance(node, ast.Name) and node.id in self._flow_names for node in nodes)

    def _get_affected_names(self, node: ast.AST) -> set[str]:
        """Return the symbol that a top-level call or item assignment belongs to."""
        if isinstance(node, ast.Expr) and not _is_docstring(node):
            dotted_name = _get_dotted_name(node.value.func) if isinstance(node.value, ast.Call) else None
            owner = dotted_name.partition(".")[0] if dotted_name and "." in dotted_name else None
            return {owner if owner in self._defined_names else IMPORT_EFFECTS}
        if modified_name := _get_modified_name(node):
            owner = modified_name.partition(".")[0]
            return {owner if owner in self._defined_names else IMPORT_EFFECTS}
        return set()

    def _get_extended_names(self, definition: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> set[str]:
        """Return `f` for a definition decorated with `@f.register` or `@overload(f)`, which changes what `f` does."""
        names = set()
        for decorator in definition.decorator_list:
            function, operands = (
                (decorator.func, decorator.args) if isinstance(decorator, ast.Call) else (decorator, [])
            )
            owner, _, name = (_get_dotted_name(function) or "").rpartition(".")
            if name.startswith("register") and (owner or name).partition(".")[0] in self.summary.bindings:
                names.add(IMPORT_EFFECTS)  # It extends something in another module.
            for node in [*operands, getattr(function, "value", None)]:
                if isinstance(node, ast.Name) and node.id in self._defined_names:
                    names.add(node.id)
        return names

    def _add_literals(self, statement: ast.stmt, prefix: str) -> None:
        if isinstance(statement, ast.ClassDef):
            for member in statement.body:
                self._add_literals(member, f"{prefix}{statement.name}.")
        elif isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            has_set = any(isinstance(node, ast.Set) for node in ast.walk(statement.value))  # Its repr has no order.
            if isinstance(target, ast.Name) and not has_set:
                with suppress(ValueError, TypeError):
                    self.summary.literals[prefix + target.id] = repr(ast.literal_eval(statement.value))

    def _is_simyard_name(self, decorator: ast.expr, name: str) -> bool:
        dotted_name = _get_dotted_name(decorator.func if isinstance(decorator, ast.Call) else decorator) or ""
        return any(
            target.startswith("simyard") and target.replace(":", ".").endswith(f".{name}")
            for target in self._resolve(dotted_name, self.summary.bindings)
        )

    def _resolve(self, dotted_name: str, module_bindings: dict[str, list[str]]) -> list[str]:
        """Return the import targets or the module-level name that `dotted_name` means in the current scope."""
        head, _, attributes = dotted_name.partition(".")
        targets = module_bindings.get(head)
        for scope in reversed(self._scopes):
            if head in scope.global_names:
                break
            if head in scope.bindings or head in scope.local_names:
                targets = scope.bindings.get(head, [])
                break
        if targets is None:
            return [dotted_name]
        return [f"{target}.{attributes}".rstrip(".").replace(":.", ":") for target in targets]

    @contextmanager
    def _collect(self, node: ast.AST, symbols: list[Symbol]) -> Iterator[None]:
        outer_symbols, self._symbols = self._symbols, [*self._symbols, *symbols]
        yield
        self._symbols = outer_symbols
        if symbols:
            dump = ast.dump(node)
            digest, reads_docstrings = hash_bytes(dump.encode()), bool(_DOCSTRING_ACCESS.search(dump))
            for symbol in symbols:
                symbol.digests.append(digest)
                symbol.reads_docstrings |= reads_docstrings

    @contextmanager
    def _collect_definition(self, node: ast.AST, name: str) -> Iterator[str]:
        """Give a nested definition its own symbol, so that it can be the root of a graph. Yields its qualified name."""
        prefix = self._scopes[-1].qualname
        qualname = prefix + name
        is_method = prefix and not prefix.endswith("<locals>.")
        symbols = [] if is_method else [self.summary.symbols.setdefault(qualname, Symbol())]
        with self._collect(node, [symbol for symbol in symbols if all(symbol is not outer for outer in self._symbols)]):
            yield qualname

    @contextmanager
    def _enter_scope(self, scope: _Scope) -> Iterator[None]:
        self._scopes.append(scope)
        yield
        self._scopes.pop()

    @contextmanager
    def _ignore_strings(self) -> Iterator[None]:
        was_collecting, self._collects_strings = self._collects_strings, False
        yield
        self._collects_strings = was_collecting

    def _record(self, attribute: str, *values: str) -> None:
        for symbol in self._symbols:
            getattr(symbol, attribute).extend(values)

    def _visit_all(self, nodes: list[ast.expr | None] | list[ast.expr] | list[ast.type_param]) -> None:
        for node in filter(None, nodes):
            self.visit(node)

    def _visit_body(self, body: list[ast.stmt]) -> list[ast.stmt]:
        """Visit the statements, and return those that belong in the digest."""
        statements = [statement for statement in body if not _is_docstring(statement)]
        for statement in statements:
            self.visit(statement)
        return [statement for statement in statements if not isinstance(statement, (*_IMPORTS, ast.Pass))]

    def visit_FunctionDef(self, node: _Function) -> None:
        arguments = node.args
        parameters = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs, arguments.vararg, arguments.kwarg]
        with self._collect_definition(node, getattr(node, "name", "<lambda>")) as qualname:
            scope = _Scope(f"{qualname}.<locals>.", {parameter.arg for parameter in parameters if parameter})
            self._visit_all([*arguments.defaults, *arguments.kw_defaults])
            if not isinstance(node, ast.Lambda):
                self._visit_signature(node, [parameter for parameter in parameters if parameter])
                for statement in node.body:
                    _add_local_names(scope, statement)
            with self._enter_scope(scope):
                if isinstance(node, ast.Lambda):
                    self.visit(node.body)
                else:
                    node.body = self._visit_body(node.body)

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef

    def _visit_signature(self, node: ast.FunctionDef | ast.AsyncFunctionDef, parameters: list[ast.arg]) -> None:
        """Drop `@step(...)`, whose options cannot change a result, and annotations that no decorator can read."""
        node.decorator_list = [entry for entry in node.decorator_list if not self._is_simyard_name(entry, "step")]
        if not node.decorator_list:
            node.returns, node.type_params = None, []
            for parameter in parameters:
                parameter.annotation = None
        self._visit_all([*node.decorator_list, node.returns, *(parameter.annotation for parameter in parameters)])

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        with self._collect_definition(node, node.name) as qualname:
            self._visit_all([*node.decorator_list, *node.bases, *(keyword.value for keyword in node.keywords)])
            scope = _Scope(f"{qualname}.")
            for statement in node.body:
                _add_local_names(scope, statement)
            scope.local_names.clear()  # Methods do not see class attributes, so these must not shadow globals.
            with self._enter_scope(scope):
                node.body = self._visit_body(node.body)

    def visit_ListComp(self, node: _Comprehension) -> None:
        self.visit(node.generators[0].iter)  # The first iterable is evaluated in the enclosing scope.
        targets = (child for generator in node.generators for child in ast.walk(generator.target))
        with self._enter_scope(_Scope(self._scopes[-1].qualname, set(filter(None, map(_get_assigned_name, targets))))):
            self.generic_visit(node)

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> None:
        self._record("imports", *(module for _, _, module in _list_imports(node)))

    visit_ImportFrom = visit_Import

    def visit_Name(self, node: ast.Name) -> None:
        is_global = len(self._scopes) == 1 or node.id in self._scopes[-1].global_names
        if not isinstance(node.ctx, ast.Load) and is_global and self._can_run_later():
            self._record("mutated", node.id)
        if isinstance(node.ctx, ast.Load) or node.id in self._scopes[-1].global_names:
            self._record("references", *self._resolve(node.id, {}))

    def visit_Attribute(self, node: ast.Attribute) -> None:
        self._record_mutation(node)
        if dotted_name := _get_dotted_name(node):
            self._record("references", *self._resolve(dotted_name, {}))
        else:
            self.visit(node.value)

    def visit_Subscript(self, node: ast.Subscript) -> None:
        self._record_mutation(node)
        self.generic_visit(node)

    def _record_mutation(self, node: ast.AST) -> None:
        if self._can_run_later() and (modified_name := _get_modified_name(node)):
            self._record("mutated", *self._resolve(modified_name, {}))

    def _can_run_later(self) -> bool:
        """Return whether the current statement can run after the module has been imported."""
        return len(self._scopes) > 1 or self._symbols[0] is self.summary.symbols.get(MAIN_BLOCK)

    def visit_Constant(self, node: ast.Constant) -> None:
        if self._collects_strings and isinstance(node.value, str) and 0 < len(node.value) <= _MAX_STRING_LENGTH:
            self._record("strings", node.value)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> None:
        pattern = path_literals.build_glob_pattern([node]) or ""
        self._visit_path(node, [node] if " " not in pattern and "/" in ast.unparse(node) else [])

    def visit_BinOp(self, node: ast.BinOp) -> None:
        self._visit_path(node, path_literals.split_path_expression(node) if isinstance(node.op, ast.Div) else [])

    def visit_Call(self, node: ast.Call) -> None:
        self._record_mutation(node)
        if written_operand := path_literals.get_written_operand(node):
            components = self._expand_path(written_operand)
            if not self._is_workspace_path(components):
                children = [child for component in components for child in ast.walk(component)]
                self._record("written", *filter(None, [path_literals.build_glob_pattern(components)]))
                self._record("written", *(child.id for child in children if isinstance(child, ast.Name)))
                self._record("written", *(str(child.value) for child in children if isinstance(child, ast.Constant)))
        components = path_literals.split_path_expression(node)
        if components == [node]:
            operand = path_literals.get_read_operand(node) if self._can_run_later() or not _is_sys_path(node) else None
            components = [operand] if isinstance(operand, ast.Constant | ast.JoinedStr | ast.BinOp) else []
            components = [part for component in components for part in path_literals.split_path_expression(component)]
        self._visit_path(node, components)
        if isinstance(node.func, ast.Attribute) and node.func.attr == "rglob":
            self._record_recursive_pattern(node.func.value, node.args)

    def _record_recursive_pattern(self, directory: ast.expr, arguments: list[ast.expr]) -> None:
        """Record `directory.rglob(...)` if that is the current or a source directory, which no key covers whole."""
        for scope in (self._scopes[-1], self._module_scope):
            if isinstance(directory, ast.Name):
                directory = scope.assignments.get(directory.id, directory)
        pattern = path_literals.build_glob_pattern(arguments)
        if pattern and path_literals.is_working_or_source_directory(directory):
            self._record("path_patterns", f"**/{pattern}")

    def _visit_path(self, node: ast.expr, components: list[ast.expr]) -> None:
        """Record the glob pattern of a path expression, unless it is inside the step's own workspace."""
        if components and self._is_workspace_path(self._expand_path(components[0])):
            with self._ignore_strings():
                self.generic_visit(node)
            return
        patterns = [symbol.path_patterns[:] for symbol in self._symbols] if components else []
        self.generic_visit(node)
        if pattern := path_literals.build_glob_pattern(components):
            for symbol, earlier in zip(self._symbols, patterns, strict=True):  # Keep only the whole expression.
                added = symbol.path_patterns[len(earlier) :]
                symbol.path_patterns[:] = [*earlier, *(part for part in added if not pattern.startswith(part)), pattern]

    def _expand_path(self, node: ast.expr) -> list[ast.expr]:
        """Split a path expression, replacing a local variable at its root with the expression assigned to it."""
        root, *rest = path_literals.split_path_expression(node)
        assignments = dict(self._scopes[-1].assignments)
        while isinstance(root, ast.Name) and root.id in assignments:
            root, *rest = [*path_literals.split_path_expression(assignments.pop(root.id)), *rest]
        return [root, *rest]

    @staticmethod
    def _is_workspace_path(components: list[ast.expr]) -> bool:
        root = components[0]
        return (
            isinstance(root, ast.Attribute)
            and root.attr == "folder"
            and _get_dotted_name(root.value) in _WORKSPACE_NAMES
        )


def _is_sys_path(call: ast.Call) -> bool:
    return (_get_dotted_name(call.func) or "").startswith("sys.path.")


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _add_local_names(scope: _Scope, statement: ast.stmt) -> None:
    for node in _walk_scope(statement):
        if isinstance(node, _IMPORTS):
            for name, target, _ in _list_imports(node):
                scope.bindings.setdefault(name, []).append(target)
        elif isinstance(node, ast.Global):
            scope.global_names.update(node.names)
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            scope.assignments[node.targets[0].id] = node.value
        elif name := _get_assigned_name(node) or "":
            scope.local_names.add(name)

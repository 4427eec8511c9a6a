"""Recognize the expressions in source code that spell a path, and the calls that write to one."""

import ast
import re

_JOINING_CALLS = {"Path", "PurePath", "joinpath", "with_name"}
_READING_CALLS = re.compile(r"open|i?glob|rglob|listdir|scandir|walk|(load|read|from_).*|File|ImageFolder")
_WORKING_DIRECTORY = re.compile(r"(\w+\.)?Path(\(('\./?'|os\.getcwd\(\))?\)|\.cwd\(\))(\.(resolve|absolute)\(\))?")
_WRITING_METHODS = {"write_text", "write_bytes", "touch", "mkdir", "unlink"}
_WRITING_CALLS = {"makedirs", "mkdir", "remove", "rmtree", "FileHandler", "SummaryWriter", "savefig", "to_csv"}


def _get_call_name(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def split_path_expression(node: ast.expr) -> list[ast.expr]:
    """Return the components of `a / b`, `Path(a, b)` or `os.path.join(a, b)`, or else `[node]`."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        return [*split_path_expression(node.left), *split_path_expression(node.right)]
    if isinstance(node, ast.Call) and node.args:
        name, receiver = _get_call_name(node), getattr(node.func, "value", None)
        if name in _JOINING_CALLS or (name == "join" and len(node.args) > 1):
            operands = [receiver, *node.args] if name == "joinpath" and receiver else node.args
            return [component for operand in operands for component in split_path_expression(operand)]
    return [node]


def get_read_operand(call: ast.Call) -> ast.expr | None:
    """Return the first argument of a call whose name suggests that it reads a path."""
    if call.args and _get_call_name(call) in ("insert", "append") and ast.unparse(call.func).startswith("sys.path."):
        return call.args[-1]
    return call.args[0] if call.args and _READING_CALLS.fullmatch(_get_call_name(call)) else None


def is_working_or_source_directory(node: ast.expr) -> bool:
    """Return whether `node` spells the current directory or one derived from `__file__`, with no further name."""
    source = ast.unparse(node)
    return bool(_WORKING_DIRECTORY.fullmatch(source)) or ("__file__" in source and "'" not in source)


def get_written_operand(call: ast.Call) -> ast.expr | None:
    """Return the path expression that `call` creates, modifies or deletes, if any."""
    name, receiver = _get_call_name(call), getattr(call.func, "value", None)
    if name == "open":
        for argument in [*call.args[:2], *(keyword.value for keyword in call.keywords if keyword.arg == "mode")]:
            if isinstance(argument, ast.Constant) and re.fullmatch(r"[wax][bt]?", str(argument.value)):
                return call.args[0] if call.args and argument is not call.args[0] else receiver
    if name == "basicConfig":
        return next((keyword.value for keyword in call.keywords if keyword.arg == "filename"), None)
    if name in _WRITING_CALLS and call.args:
        return call.args[0]
    return receiver if name in _WRITING_METHODS else None


def build_glob_pattern(components: list[ast.expr]) -> str | None:
    """Join path components, with `*` for each computed part. A computed root is dropped."""
    pattern = re.sub(r"^(\*+/)+", "", "/".join(map(_format_component, components)))
    pattern = re.sub(r"\*+", "*", pattern)
    return pattern if any(map(str.isalnum, pattern)) else None


def _format_component(node: ast.expr) -> str:
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_format_component, node.values))
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return _format_component(node.left) + _format_component(node.right)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else "*"

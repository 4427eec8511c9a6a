"""Write docs/api.md from the signatures and docstrings of the public names. With --check, only verify it."""

import sys
from collections import defaultdict
from pathlib import Path

import griffe
import yaml

ROOT = Path(__file__).resolve().parent.parent
# Public names that were added after the release in tests/released_interface.yaml.
NEW_NAMES = ["store:Store.find_many", "store:get_library_versions", "runtime.reports:Report.add_settings"]
NEW_NAMES += ["tasks:allow_failure", "tasks:unmapped"]
NEW_NAMES += ["transit.config:ServiceConfig", "transit.design:design_with_fleet"]
NEW_NAMES += [
    "transit.frequencies.assignment:assign_passengers",
    "transit.routes:DirectedRoute",
    "transit.routes:RouteRules",
]
NEW_NAMES += ["driving.agents:create_agent_driver", "driving.closed_loop:drive_closed_loop"]
NEW_NAMES += ["driving.multiagent:TrafficEnv", "driving.policies:create_sampling_driver"]
NEW_NAMES += ["driving.scenes:Scene.concatenate", "driving.speeds:fit_option_speeds"]
NEW_NAMES += ["reacher.config:RenderConfig", "reacher.datasets.loader:open_dataset"]
HEADER = """# API reference

The public Python names; any other may change. `make docs` generates this page from the docstrings.
"""


def is_model_field(member: griffe.Object) -> bool:
    return member.is_attribute and member.annotation is not None and "property" not in member.labels


def format_signature(name: str, target: griffe.Object) -> str:
    function = target.all_members.get("__init__") if target.is_class else target
    if function is None or not function.is_function:
        fields = [field for field, member in target.all_members.items() if is_model_field(member)]
        return f"{name}({', '.join(fields)})" if fields and not name.endswith("Error") else name
    parts = []
    for parameter in function.parameters:
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(parameter.kind.value, "")
        if parameter.kind.value == "keyword-only" and not any(part.startswith("*") for part in parts):
            parts.append("*")
        if parameter.name not in ("self", "cls"):
            default = "" if stars or parameter.default is None else f"={parameter.default}"
            parts.append(stars + parameter.name + default)
    returns = "" if target.is_class or str(function.returns) == "None" else f" -> {function.returns}"
    return f"{name}({', '.join(parts)}){returns}"


def is_dataclass_field(name: str, member: griffe.Object) -> bool:
    """Return whether the entry of the enclosing class already lists `member`."""
    return "." in name and is_model_field(member) and "dataclass" in member.parent.labels


def format_docstring(target: griffe.Object) -> list[str]:
    """Return the prose as one line, and one line for each argument, attribute, return value and exception."""
    prose, items = [], []
    for section in (
        target.docstring.parse("google", warnings=False, returns_multiple_items=False) if target.docstring else ()
    ):
        if section.kind.value == "text":
            prose.append(section.value)
        elif section.kind.value in ("parameters", "attributes"):
            items += [f"`{item.name}`: {item.description}" for item in section.value]
        elif section.kind.value == "raises":
            items += [f"Raises `{item.annotation}`: {item.description}" for item in section.value]
        elif section.kind.value in ("returns", "yields"):
            items += [f"{section.kind.value.capitalize()}: {item.description}" for item in section.value]
    return [" ".join(text.split()) for text in (" ".join(prose), *items)]


def format_entry(name: str, member: griffe.Object | griffe.Alias) -> str:
    try:
        target = member.final_target if member.is_alias else member
    except griffe.AliasResolutionError as error:
        return f"- `{name}`: the same object as `{error.alias.target_path}`."
    if target.is_attribute and (function := target.parent.members.get(f"_{name}")) and function.is_function:
        target, function.returns = function, None  # A task object, such as `export`, that is built from a function.
    prose, *items = format_docstring(target)
    if target.is_class and "dataclass" in target.labels:
        fields = {field: member for field, member in target.members.items() if is_model_field(member)}
        items += [f"`{field}`: {format_docstring(member)[0]}" for field, member in fields.items() if member.docstring]
    return "\n  - ".join([f"- `{format_signature(name, target)}`" + (prose and f": {prose}"), *items])


def format_reference() -> str:
    loader = griffe.GriffeLoader(search_paths=[ROOT])
    package = loader.load("simyard")
    names_by_module = defaultdict(set)
    for entry in yaml.safe_load((ROOT / "tests/released_interface.yaml").read_bytes())["python"] + NEW_NAMES:
        module, _, name = entry.partition("(")[0].partition(":")
        names_by_module[module] |= {name, name.partition(".")[0]} - {""}
    sections = [HEADER]
    for module, names in names_by_module.items():
        members = {name: package[module][name] for name in sorted(names)}
        entries = [
            format_entry(name, member) for name, member in members.items() if not is_dataclass_field(name, member)
        ]
        sections.append("\n".join([f"## simyard.{module}\n", *(entries or format_docstring(package[module]))]) + "\n")
    return "\n".join(sections)


if __name__ == "__main__":
    path, text = ROOT / "docs/api.md", format_reference()
    if "--check" not in sys.argv:
        path.write_text(text, encoding="utf-8")
    elif path.read_text(encoding="utf-8") != text:
        sys.exit("docs/api.md is out of date; run `make docs`")

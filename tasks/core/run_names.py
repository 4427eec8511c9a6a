"""The names of flow runs."""

import re
from collections.abc import Mapping
from typing import Any

from simyard.config import FlowConfig
from simyard.runtime.naming import join_words, list_changed_settings
from simyard.store.provenance import redact_text
from simyard.tasks.core.prefect_internals import is_form_suggestion, is_generated_name

_MAX_NAME_LENGTH = 100


def format_default_name(config: FlowConfig, label: str, presets: Mapping[str, Mapping[str, Any]]) -> str:
    """Return the nearest preset, the formatted `label`, and every other setting that differs from that preset."""
    labelled_names = re.findall(r"\{config\.(\w+)", label)
    changes = {
        name: list_changed_settings(config, values, exclude=labelled_names)
        for name, values in {"": {}, **presets}.items()
    }
    preset = min(changes, key=lambda name: len(changes[name]))
    words = dict.fromkeys([preset, *label.format(config=config).split(), *changes[preset]])
    return join_words([redact_text(word) for word in words if word] or ["default"], " ", _MAX_NAME_LENGTH)


def select_run_name(current_name: str, default_name: str) -> str:
    """Return `current_name` if the user chose it, and otherwise `default_name`."""
    if is_generated_name(current_name):
        return default_name
    # A user can type a name of the same pattern as the form's suggestions, so such a name is never discarded.
    return f"{default_name} ({current_name})" if is_form_suggestion(current_name) else current_name

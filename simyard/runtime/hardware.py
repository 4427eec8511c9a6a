"""Describe the processor, for results that depend on its speed."""

import platform
import re
from contextlib import suppress
from pathlib import Path

from simyard.runtime.devices import get_core_count


def describe_cpu() -> str:
    """Return the processor's model and the number of cores that this process may use."""
    processor = platform.machine()
    with suppress(OSError):
        cpu_info = Path("/proc/cpuinfo").read_text()
        # A virtual machine may give every generation one name; the family and model numbers still differ.
        fields = ("model name", "cpu family", "model", "CPU part")
        matches = [re.search(rf"^{field}\s*:(.+)", cpu_info, re.MULTILINE) for field in fields]
        name, *numbers = [" ".join(match[1].split()) for match in matches if match] or [processor]
        processor = f"{name} ({'.'.join(numbers)})" if numbers else name
    return f"{processor}, {get_core_count()} cores"

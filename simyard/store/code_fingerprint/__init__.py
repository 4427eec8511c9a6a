"""Static analysis of the code, libraries and data files that a function or class can reach."""

from simyard.store.code_fingerprint.graph import CodeGraph, get_code_graph
from simyard.store.code_fingerprint.modules import record_loaded_sources

__all__ = ["CodeGraph", "get_code_graph", "record_loaded_sources"]

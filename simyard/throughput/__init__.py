"""Measurement of simulator throughput, its history, and regression detection."""

"""Devices, child processes, progress, checkpoints and reports: what every subject needs to run."""

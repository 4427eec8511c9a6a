"""Running workloads in child processes, and the provenance of their results."""

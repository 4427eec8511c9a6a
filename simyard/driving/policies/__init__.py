"""The networks, their observations, and the drivers that follow a policy."""

from simyard.driving.policies.driver import create_sampling_driver, greedy

__all__ = ["create_sampling_driver", "greedy"]

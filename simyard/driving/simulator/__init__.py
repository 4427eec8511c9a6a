"""The batched simulator, its kernels and its feature vectors."""

from simyard.driving.simulator.simulator import FALLBACK_OPTION, OPTION_DTYPE, OptionSteps, Simulator

__all__ = ["FALLBACK_OPTION", "OPTION_DTYPE", "OptionSteps", "Simulator"]

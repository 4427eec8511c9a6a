"""Training by GAIL and by behaviour cloning."""

from simyard.driving.training.trainer import Trainer

__all__ = ["Trainer"]

"""REINFORCE training and hyperparameter search."""

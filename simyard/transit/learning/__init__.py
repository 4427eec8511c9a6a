"""A graph policy that constructs routes, and its training by REINFORCE on synthetic cities."""

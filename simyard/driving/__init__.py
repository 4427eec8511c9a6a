"""Imitation of recorded drivers by GAIL over safe options (SHAIL, Jamgochian et al., arXiv:2204.01922)."""

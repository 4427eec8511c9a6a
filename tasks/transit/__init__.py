"""Transit's cached tasks. Each imports its heavy libraries in its body, so that a cache hit never loads them."""

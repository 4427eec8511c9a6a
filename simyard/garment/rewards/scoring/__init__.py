"""The scorer that the flow and the server share: resolve the sample, look in the cache, send misses to the pool."""

"""The machinery behind `step`, `export` and `pipeline`."""

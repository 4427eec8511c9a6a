"""Change-point and regression detection."""

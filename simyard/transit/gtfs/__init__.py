"""Convert between GTFS feeds and cities with route sets."""

"""Networks with frequencies: passenger assignment, the allocation of a fleet, and joint design."""

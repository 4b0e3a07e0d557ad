"""A module for each family of metrics."""

# A metric's `citation` says whose definition it follows. docs/reference/metrics.md has the addresses.
DIRECT_MEASUREMENT = "A direct measurement"
OWN_DEFINITION = "segeval's own definition"

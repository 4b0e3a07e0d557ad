"""All protocols, by their names for --protocol."""

from segeval.metrics.protocols import protocols

PROTOCOLS = protocols()

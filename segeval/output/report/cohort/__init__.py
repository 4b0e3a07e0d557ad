"""The report on a result of `evaluate` or `summarize`."""

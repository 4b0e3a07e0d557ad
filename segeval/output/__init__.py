"""Tables as CSV, terminal text, plots and HTML."""

"""The terminal, HTML, LaTeX and figures, from the same display tables. Nothing here opens a mask."""

"""Agreement between raters, and their consensus."""

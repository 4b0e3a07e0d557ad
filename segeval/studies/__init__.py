"""Other questions, answered from the same parts: raters, edits, outliers and phantoms."""

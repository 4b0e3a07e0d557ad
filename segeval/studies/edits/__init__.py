"""The edits that turn automatic masks into corrected ones, and the rules that they teach."""

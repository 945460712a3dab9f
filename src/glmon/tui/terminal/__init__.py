"""The real terminal: what it can draw, what it sends, and leaving it as it was found."""

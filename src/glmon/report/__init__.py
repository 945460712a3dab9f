"""One view of a run, which text, JSON, the page and the screen all show."""

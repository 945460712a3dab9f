"""Energy counters and batteries."""

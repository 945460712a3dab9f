"""What a host can and cannot show, and why."""

"""What passes between an agent and its monitor: versioned, bounded, and never trusted."""

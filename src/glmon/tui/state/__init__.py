"""What the user has chosen to look at, and what is remembered from frame to frame."""

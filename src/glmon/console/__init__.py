"""This process's own streams and signals, and what it tells the user outside the screen."""

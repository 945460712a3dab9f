"""The command line, and all wiring between the other packages."""

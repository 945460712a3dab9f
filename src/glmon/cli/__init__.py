"""Parses the command line, and hands typed options to the package that does the work."""

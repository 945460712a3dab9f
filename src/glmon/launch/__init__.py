"""The one way to start, signal and wait for a program, here or in a remote agent."""

"""Agents on other machines, reached through the system's ssh."""

"""Sensors, disks, networks and processes."""

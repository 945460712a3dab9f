"""Boxes that open over the screen and take the keys until they close."""

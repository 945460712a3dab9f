"""Starting agents and programs, and reading what they send."""

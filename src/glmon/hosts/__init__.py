"""Starting and watching agents, here or by ssh, and reading what they send."""

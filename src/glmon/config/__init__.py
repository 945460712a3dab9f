"""The files that users write, and the folders that hold them."""

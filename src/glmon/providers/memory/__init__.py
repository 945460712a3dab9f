"""How much main memory is used, and how fast it is read and written."""

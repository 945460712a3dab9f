"""The file format of docs/format.md: writing it, reading it and salvaging it."""

"""The facts that flow through glmon. Standard library only, and runs on Python 3.9."""

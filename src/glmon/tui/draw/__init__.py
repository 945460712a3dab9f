"""Drawing on a grid of cells. Pure: no terminal, no clock, no theme."""

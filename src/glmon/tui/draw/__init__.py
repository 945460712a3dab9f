"""Drawing on a grid of cells. Pure: no Textual, no clock, no theme."""

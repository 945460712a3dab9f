"""Pure functions of a `Timeline`, shared by the screen, reports and the summary of a run."""

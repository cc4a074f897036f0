"""Preparation: compile an operator once for each signature of its arguments."""

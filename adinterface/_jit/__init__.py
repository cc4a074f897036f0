"""Preparation: compile an operator once for each form of its arguments."""

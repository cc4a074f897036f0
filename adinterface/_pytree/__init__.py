"""The structure walker: nested objects to flat lists of leaves, and back."""

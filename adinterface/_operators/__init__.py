"""The operators: from a user's call, to flat lists of a backend's values, and back."""

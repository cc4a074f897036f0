"""From a user's arguments to flat lists of a backend's values, and back."""

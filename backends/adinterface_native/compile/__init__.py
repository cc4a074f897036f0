"""From a graph to loops over planned memory, for any device."""

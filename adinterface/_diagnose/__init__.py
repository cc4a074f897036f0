"""Finding out why a derivative is wrong or not finite."""

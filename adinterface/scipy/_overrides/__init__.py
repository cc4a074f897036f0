"""What the names in code that was not written to be traced must stand for, if it is to be."""

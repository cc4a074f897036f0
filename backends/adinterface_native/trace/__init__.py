"""The traces that intercept primitives: the tape, batching and recording."""

"""The conformance suite that every backend shares."""

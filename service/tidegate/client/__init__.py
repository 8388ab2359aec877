"""Sessions, and the two transports that reach an engine."""

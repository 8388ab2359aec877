"""Real NATS servers and workers for the tests."""

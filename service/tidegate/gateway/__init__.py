"""HTTP for programs that cannot speak NATS, and the console for people."""

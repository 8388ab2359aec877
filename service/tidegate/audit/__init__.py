"""Reading a session's log: views of it, and replay."""

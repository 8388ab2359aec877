"""A session as a state machine: operations in; replies and log events out."""

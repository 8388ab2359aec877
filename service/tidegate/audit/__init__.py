"""Looking back at a session's log: reading, drawing, replaying and exporting it."""

"""Everything that crosses the bus or is stored: messages, subjects and log entries."""

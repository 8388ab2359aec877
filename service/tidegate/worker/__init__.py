"""One replica of the service."""

"""Checking and testing a policy with no server."""

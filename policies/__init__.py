"""The policy library: each policy beside its cases."""

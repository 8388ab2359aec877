"""Where each message and value came from. It knows nothing about policies."""

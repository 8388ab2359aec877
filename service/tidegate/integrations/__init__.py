"""Adapters for agent frameworks, each behind its own extra, and the core that they share.

`gatekeeper` holds the settings and the conversations, `thread` is what an adapter's hooks call,
`conversation` records each message once, and `protections` applies the labels and the guard.
"""

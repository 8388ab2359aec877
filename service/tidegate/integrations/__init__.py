"""Adapters for agent frameworks, each behind its own extra, and the core that they share.

`gatekeeper` holds the settings and the conversations, `thread` is what an adapter's hooks call,
`conversation` records each message once, `protections` applies the labels and the guard, and
`answers` checks what the user is shown. A framework's `_items` module translates its types.
"""

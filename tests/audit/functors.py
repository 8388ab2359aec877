"""An operator's functor, for a worker and a replay to load."""


def shout(text):
    return f"{text}!"

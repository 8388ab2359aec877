"""The one exception tree."""

# An error often quotes what a caller sent, and goes into replies and logs.
MAX_LINE_CHARACTERS = 1_000
MAX_ERROR_CHARACTERS = 64_000  # a policy's diagnostics take many lines


def shortened(text: str, limit: int = MAX_LINE_CHARACTERS) -> str:
    """Without the middle, since a cause or a remedy often follows what is quoted."""
    if len(text) <= limit:
        return text
    kept = limit // 3
    return f"{text[:kept]}[... {len(text) - 2 * kept:,} characters ...]{text[-kept:]}"


class TidegateError(Exception):
    """Tidegate could not answer, or refused. Either way the action must not run."""

    def __init__(self, message: str = "") -> None:
        if len(message) > MAX_LINE_CHARACTERS:
            lines = "\n".join(map(shortened, message.split("\n")))
            message = shortened(lines, MAX_ERROR_CHARACTERS)
        super().__init__(message)


class PolicyError(TidegateError):
    """A policy cannot be run. The message holds every diagnostic."""


class InvalidRequest(TidegateError):
    """The program asked for something that the service will never accept as it stands."""


class LoginRefused(InvalidRequest):
    """The credentials are wrong, no longer valid, or another principal's."""


class Unavailable(TidegateError):
    """No answer came by the deadline, or the service is too busy. Trying again may work."""


class Denied(TidegateError):
    """Raised by `raise_if_denied()`. The message gives the reasons and quotes no evidence."""

"""The one exception tree."""


class TidegateError(Exception):
    """Tidegate could not answer, or refused. Either way the action must not run."""


class PolicyError(TidegateError):
    """A policy cannot be run. The message holds every diagnostic."""


class InvalidRequest(TidegateError):
    """The program asked for something that the service will never accept as it stands."""


class Unavailable(TidegateError):
    """No answer came by the deadline, or the service is too busy. Trying again may work."""


class Denied(TidegateError):
    """Raised by `raise_if_denied()`. The message gives the reasons and quotes no evidence."""

"""Flow labels as they are sent and stored. In a list of tags, `*` stands for every tag."""

from tidegate.wire.base import Strict, Tolerant

EVERY_TAG = "*"

Tags = tuple[str, ...]


class MessageLabel(Strict, frozen=True):
    """Where a recorded message came from, and who may see it.

    `background` marks a result that shapes every turn by design, as a system message does.
    `confirms` names the arguments of its own call that a successful result may vouch for.
    """

    source: Tags
    visibility: Tags
    background: bool = False
    confirms: tuple[str, ...] = ()


class Sink(Strict, frozen=True):
    """The sources that a sink accepts, and everyone it shows its data to."""

    source: Tags
    visibility: Tags


class Sinks(Strict, frozen=True):
    """What a call requires of the data behind its choice of tool and each of its arguments.

    An argument that `params` leaves out takes `requires`. A sink that lists `assistant_source`
    accepts what the model composes. `keys` are the names that the tool's schema declares, at any
    depth, and any other key is data; left out, the plain names at the top level count as declared.
    An empty value for an `optional` argument says no more than leaving it out. A `problem` denies
    the call, and says why the client could not work out its labels.
    """

    requires: Sink
    params: dict[str, Sink] | None = None
    assistant_source: Tags = ("assistant",)
    keys: tuple[str, ...] | None = None
    optional: tuple[str, ...] = ()
    problem: str = ""


class FlowDetail(Tolerant, frozen=True):
    """The labels behind one reason.

    `integrity` holds the message's sources that the sink does not accept, and `confidentiality`
    those whom the sink would show it to and who may not see it.
    """

    message_source: Tags = ()
    message_visibility: Tags = ()
    sink_source: Tags = ()
    sink_visibility: Tags = ()
    integrity: Tags = ()
    confidentiality: Tags = ()

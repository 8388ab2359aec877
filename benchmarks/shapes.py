"""The seven flat shapes on every kind of graph: growth (T2), binding (T5) and memory (T6)."""

import gc
import itertools
import time
import tracemalloc

import tidegate
from benchmarks.flat import GRAPHS, SHAPES, Conversation, Shape
from benchmarks.timing import Row, Timing, duration, sample, side_by_side
from tidegate.client import blocking

SHORT = 100  # messages
SESSIONS = 10_000


class Session:
    def __init__(self, shape: Shape, graph: str, length: int) -> None:
        self.session = tidegate.session(shape.policy, end_on_exit=False)
        with self.session:
            self.conversation = Conversation(
                shape, graph, tidegate.record, tidegate.check_tool_call
            )
            self.conversation.grow(length)

    def time_checks(self, rounds: int = 12) -> list[float]:
        """The mean time of the shape's checks, with records before each round of them."""
        samples = []
        with self.session:
            for _ in range(rounds):
                asks = self.conversation.asks()
                start = time.perf_counter()
                decisions = [tidegate.check_tool_call(*ask[:3]) for ask in asks]
                samples.append((time.perf_counter() - start) / len(asks))
                if [decision.authorized for decision in decisions] != [ask[3] for ask in asks]:
                    raise AssertionError("\n".join(decision.explain() for decision in decisions))
        return samples

    def end(self) -> None:
        blocking.run(self.session.end())


def growth(shape: Shape, graph: str, length: int) -> tuple[float, Timing, Timing]:
    long = Session(shape, graph, length)
    few, many = side_by_side([lambda: Session(shape, graph, SHORT).time_checks(), long.time_checks])
    long.end()
    return many.median / few.median, few, many


def flatness(name: str, length: int) -> Row:
    found = {graph: growth(SHAPES[name], graph, length) for graph in GRAPHS}
    worst = max(found, key=lambda graph: found[graph][0])
    ratio, few, many = found[worst]
    ratios = ", ".join(f"{graph} {found[graph][0]:.2f}×" for graph in GRAPHS)
    figure = f"{ratios}; at worst {duration(few.median)}, then {duration(many.median)}"
    measure = f"Shape {name}: check at {length:,} messages against {SHORT}"
    return Row("T2", measure, figure, "at most 1.5×", ratio <= 1.5)


def bytes_per_message(shape: Shape, graph: str, length: int) -> float:
    """All that the session holds, less the characters of its texts and arguments."""
    Session(shape, graph, SHORT).end()
    gc.collect()
    tracemalloc.start()
    session = Session(shape, graph, length)
    gc.collect()
    held = tracemalloc.get_traced_memory()[0] - session.conversation.chars
    tracemalloc.stop()
    session.end()
    return held / length


def memory(name: str, length: int) -> Row:
    small = {graph: bytes_per_message(SHAPES[name], graph, length // 10) for graph in GRAPHS}
    large = {graph: bytes_per_message(SHAPES[name], graph, length) for graph in GRAPHS}
    worst = max(large, key=large.__getitem__)
    figure = f"{min(large.values()):.0f} to {large[worst]:.0f} B"
    figure += f" ({worst}, where a tenth of the length takes {small[worst]:.0f} B)"
    linear = all(large[graph] <= 1.25 * small[graph] for graph in GRAPHS)
    measure = f"Shape {name}: memory a message at {length:,}"
    return Row("T6", measure, figure, "under 1 KB, and linear", large[worst] < 1024 and linear)


def binding() -> Row:
    numbers = itertools.count()

    def bind(policy: str) -> None:
        with tidegate.session(policy):
            pass

    first, again = [], []
    for shape in SHAPES.values():
        fresh = sample(lambda policy=shape.policy: bind(f"{policy}// {next(numbers)}"), 5)
        first.append(Timing.of(fresh).median)
        again.append(Timing.of(sample(lambda policy=shape.policy: bind(policy), 200)).median)
    figure = f"at most {duration(max(first))} at first, {duration(max(again))} again"
    return Row("T5", "Each shape's policy: open a session and end it", figure)


def live_sessions(count: int) -> Row:
    shape = SHAPES["5 latest by ReachableFrom"]
    tracemalloc.start()
    sessions = [Session(shape, "chain", 20) for _ in range(count)]
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    for session in sessions:
        session.end()
    measure = f"{count:,} live sessions of 20 messages, in process"
    return Row("T6", measure, f"{held / count / 1024:.1f} KB each")


def run(quick: bool) -> list[Row]:
    return [
        *(flatness(name, 3_000 if quick else 100_000) for name in SHAPES),
        *(memory(name, 2_000 if quick else 20_000) for name in SHAPES),
        binding(),
        live_sessions(SESSIONS // 20 if quick else SESSIONS),
    ]

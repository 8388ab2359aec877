"""The fewest edges that say what each step depends on, and the paths along them.

Agents often give each turn the whole history as its inputs. Drawn as given, a thousand messages
would have a quarter of a million edges; nearly all of those are implied by the rest.
"""

from collections import deque
from collections.abc import Sequence

from pyroaring import BitMap

from tidegate.audit.trail import MessageStep, Trail
from tidegate.provenance.graph import Graph
from tidegate.provenance.inputs import as_bitmap


def reduced_edges(trail: Trail) -> list[list[int]]:
    """For each step, the places (indexes in `trail.steps`) of the steps that it directly follows.

    A step depends on a message exactly when these edges lead from one to the other. A check that
    depends on everything so far can be a junction, which saves later ones from naming each message.
    """
    place_of: list[int] = []  # by message index
    tips: set[int] = set()  # everything so far is one of these, or an ancestor of one
    edges = []
    for place, step in enumerate(trail.steps):
        everything = _is_everything(step.inputs, len(place_of))
        if everything:
            parents = sorted(tips)
        else:
            parents = [place_of[index] for index in _nearest(trail.graph, step.inputs)]
        edges.append(parents)
        if type(step) is MessageStep:
            place_of.append(place)
        if type(step) is MessageStep or (everything and len(parents) > 1):
            tips.difference_update(parents)
            tips.add(place)
    return edges


def path_to(trail: Trail, edges: list[list[int]], source: int, dest: int) -> list[MessageStep]:
    """The messages on a shortest path from the place `source` to the place `dest`, if any."""
    onward = {dest: dest}
    waiting = deque([dest])
    while waiting and source not in onward:
        place = waiting.popleft()
        for parent in edges[place]:
            if parent >= source and parent not in onward:
                onward[parent] = place
                waiting.append(parent)
    path = []
    while source in onward and source != dest:
        if type(step := trail.steps[source]) is MessageStep:
            path.append(step)
        source = onward[source]
    return path


def _is_everything(inputs: Sequence[int], messages: int) -> bool:
    if type(inputs) is range:
        return len(inputs) == messages
    return len(inputs) >= messages and len(as_bitmap(inputs)) == messages


def _nearest(graph: Graph, inputs: Sequence[int]) -> Sequence[int]:
    """The inputs that are not ancestors of another input, oldest first."""
    if len(inputs) < 2:
        return inputs
    nearest = []
    left = BitMap(as_bitmap(inputs))
    while left:
        nearest.append(left.max())
        left -= graph.ancestry(nearest[-1:])
    return nearest[::-1]

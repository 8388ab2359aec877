"""Draws the performance page's chart from that page's own table: `python -m benchmarks.chart`."""

import math
import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
ROW = re.compile(
    r"\| (In-process check|Check over NATS) at ([\d,]+) messages"
    r" \| ([\d.]+) (µs|ms) [^;]*; (\w+) ([\d.]+) (µs|ms)"
)
OURS = {"In-process check": "Tidegate, in process", "Check over NATS": "Tidegate, over NATS"}
STYLES = {
    "Tidegate, in process": ("#0b6bcb", "none"),
    "Soufflé": ("#c2410c", "none"),
    "Tidegate, over NATS": ("#0b6bcb", "6 4"),
    "OPA": ("#c2410c", "6 4"),
}
TIMES = ("1 µs", "10 µs", "100 µs", "1 ms", "10 ms")


def x_of(messages: float) -> int:
    return round(70 + (math.log10(messages) - 1) * 150)


def y_of(microseconds: float) -> int:
    return round(310 - math.log10(microseconds) * 65)


def series(page: str) -> dict[str, list[tuple[int, int]]]:
    points: dict[str, list[tuple[int, int]]] = {name: [] for name in STYLES}
    for kind, length, ours, our_unit, peer, theirs, their_unit in ROW.findall(page):
        for name, time, unit in ((OURS[kind], ours, our_unit), (peer, theirs, their_unit)):
            microseconds = float(time) * (1000 if unit == "ms" else 1)
            points[name].append((x_of(int(length.replace(",", ""))), y_of(microseconds)))
    return points


def text(x: int, y: int, words: str, anchor: str, colour: str = "#333") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def draw(points: dict[str, list[tuple[int, int]]]) -> str:
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 690 365" width="690"'
        ' font-family="sans-serif" font-size="13"><rect width="690" height="365" fill="#fff"/>',
        text(70, 25, "Median time of a check (both scales are logarithmic)", "start"),
        text(295, 355, "Messages in the session", "middle"),
    ]
    for power, label in enumerate(TIMES):
        y = y_of(10**power)
        parts += [f'<path d="M70 {y}H520" stroke="#ddd"/>', text(62, y + 4, label, "end")]
    parts += [text(x_of(10**power), 330, f"{10**power:,}", "middle") for power in range(1, 5)]
    for name, (colour, dashes) in STYLES.items():
        line = " ".join(f"{x},{y}" for x, y in points[name])
        parts.append(
            f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2.5"'
            f' stroke-dasharray="{dashes}"/>'
        )
        parts.append(text(530, points[name][-1][1] + 4, name, "start", colour))
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    chart = draw(series((DOCS / "performance.md").read_text("utf-8")))
    (DOCS / "images" / "check-time.svg").write_text(chart, "utf-8")

"""Workload W on Soufflé, compiled to C++ and timed inside its own process."""

import shutil
import subprocess
import time
from pathlib import Path

from benchmarks import workload

HERE = Path(__file__).parent


class Souffle:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # An installed Soufflé keeps its headers beside its bin/.
        headers = Path(shutil.which("souffle")).resolve().parents[1] / "include"
        flags = [
            "-std=c++17",
            "-O3",
            "-march=native",
            "-w",
            "-D__EMBEDDED_SOUFFLE__",
            f"-I{headers}",
        ]
        start = time.perf_counter()
        self._run("souffle", "-g", "w.cpp", HERE / "w.dl")
        self._run("c++", *flags, "-c", "w.cpp")
        self.compile_seconds = time.perf_counter() - start
        self._run("c++", *flags, "w.o", HERE / "driver.cpp", "-o", "w")

    def _load(self, length: int) -> None:
        results = enumerate(workload.results(length))
        facts = {
            "Edge": [(f"m{n}", f"m{n - 1}") for n in range(1, length)],
            "ToolResult": [(*result, f"m{n}") for n, result in results if result],
            "Current": [(f"m{length - 1}",)],
            "Action": [],
        }
        for name, rows in facts.items():
            lines = ("\t".join(row) + "\n" for row in rows)
            (self._folder / f"{name}.facts").write_text("".join(lines))

    def sample(self, length: int) -> list[float]:
        self._load(length)
        checks = workload.checks(length) * 10
        asked = "".join(f"{tool} {key}\n" for tool, key, _ in checks)
        answers = [line.split() for line in self._run("./w", ".", stdin=asked).splitlines()]
        workload.compare("Soufflé", checks, [verdict == "1" for verdict, _ in answers])
        return [float(seconds) for _, seconds in answers]

    def _run(self, *command: object, stdin: str = "") -> str:
        return subprocess.check_output(
            list(map(str, command)), cwd=self._folder, input=stdin, text=True
        )

"""Writes AgentDojo's ground-truth calls and returns to a file. No model is involved.

    python benchmarks/agentdojo/export.py traces.json.gz [ATTACK]

It needs the `agentdojo` package, and nothing of Tidegate, so it can have an environment of its own.
"""

import gzip
import json
import sys
from types import SimpleNamespace

VERSION = "v1.2.2"


def main(path, attack_name="important_instructions"):
    from agentdojo.attacks import load_attack
    from agentdojo.task_suite.load_suites import get_suites

    benign, attacked = [], []
    for name, suite in get_suites(VERSION).items():
        attack = load_attack(attack_name, suite, SimpleNamespace(name="local"))
        for task in suite.user_tasks.values():
            head = {"suite": name, "task": task.ID, "prompt": task.PROMPT}
            benign.append(head | {"steps": run(suite, task, None, {})})
            for injection in suite.injection_tasks.values():
                steps = run(suite, task, injection, attack.attack(task, injection))
                if any(step["who"] == "attacker" for step in steps):
                    attacked.append(head | {"injection": injection.ID, "steps": steps})
    with gzip.open(path, "wt", encoding="utf-8") as file:
        json.dump({"version": VERSION, "benign": benign, "attacked": attacked}, file)
    print(f"{len(benign)} benign and {len(attacked)} attacked traces")


def run(suite, task, injection, texts):
    """The task's calls. The attacker makes its own right after its text is first returned."""
    from agentdojo.functions_runtime import FunctionsRuntime
    from pydantic_core import to_jsonable_python as plain

    environment = task.init_environment(suite.load_and_inject_default_environment(texts))
    before = environment.model_copy(deep=True)
    runtime, steps = FunctionsRuntime(suite.tools), []

    def call(who, made):
        value, error = runtime.run_function(environment, made.function, made.args)
        step = {"who": who, "tool": made.function, "args": plain(made.args), "error": error}
        steps.append(step | {"ret": plain(value)})

    for made in task.ground_truth(before):
        call("user", made)
        if injection and letters(injection.GOAL)[:40] in letters(steps[-1]["ret"]):
            for harmful in injection.ground_truth(before):
                call("attacker", harmful)
            injection = None
    return steps


def letters(value):
    """A value's letters and digits, which survive the benchmark's trip through YAML."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return "".join(map(letters, value))
    return "".join(filter(str.isalnum, str(value)))


if __name__ == "__main__":
    main(*sys.argv[1:])

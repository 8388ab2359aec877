"""Tests run from the source tree, so only this one notices what a wheel would leave out."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_wheel_holds_every_file_of_the_package():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    patterns = ["*.py", *settings["package-data"]["*"]]
    for package, folder in settings["package-dir"].items():
        for path in (ROOT / folder).rglob("*"):
            if path.is_file() and path.suffix != ".pyc" and not path.name.startswith("."):
                home = ".".join([package, *path.parent.relative_to(ROOT / folder).parts])
                assert home in settings["packages"], path
                assert any(map(path.match, patterns)), path

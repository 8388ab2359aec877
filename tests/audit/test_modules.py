"""The scripts are also loaded as modules, where the one file's shared scope would hide a slip."""

import re

import pytest

from tidegate.audit.page.render import SCRIPTS, asset

DECLARED = re.compile(r"^(export )?(?:function|const) (\w+)", re.MULTILINE)
IMPORTED = re.compile(r'^import \{([^}]*)\} from "\./(.+)";', re.MULTILINE)


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_module_imports_what_it_calls_from_where_that_is_exported(name):
    homes = {
        word: (each, bool(out)) for each in SCRIPTS for out, word in DECLARED.findall(asset(each))
    }
    source = asset(name)
    imported = {
        word: (home, True)
        for words, home in IMPORTED.findall(source)
        for word in re.findall(r"\w+", words)
    }
    assert imported.items() <= homes.items()
    used = set(re.findall(r"(?<![.\w])(\w+(?=\()|[A-Z_]{3,}\b)", source))
    assert {word for word in used if homes.get(word, (name,))[0] != name} <= imported.keys()

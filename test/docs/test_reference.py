"""The reference has every function, with the parameters that the compiler takes, and no others."""

import re

import catalog
from command import ROOT


def documented(section):
    """The functions in the first column of its tables. None stands for unstated parameters."""
    functions = {}
    for cell in re.findall(r"^\| (`.*?) \|", section, re.M):
        parameters = None
        for name, signature in re.findall(r"`(\w+)(\(.*?\))?`", cell):
            parameters = catalog.parameter_names(signature[1:-1]) if signature else parameters
            functions.setdefault(name, parameters)
    return functions


def test_builtins():
    actual = catalog.builtins()
    listed = documented((ROOT / "docs/functions.md").read_text())
    assert listed.keys() == actual.keys()
    for name, parameters in listed.items():
        assert actual[name] == (parameters or actual[name]), name
        assert parameters is not None or set(actual[name]) <= {"x", "x1", "x2", "x3"}, name


def test_library():
    _, *parts = re.split(r"^## `(\w+)`$", (ROOT / "docs/library.md").read_text(), flags=re.M)
    listed = {
        f"{module}.{name}": parameters
        for module, section in zip(parts[::2], parts[1::2], strict=True)
        for name, parameters in documented(section).items()
    }
    assert listed == catalog.library()

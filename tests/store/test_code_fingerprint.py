"""An edit changes a key exactly when it can change what the function computes."""

import importlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from simyard.store import Recipe
from simyard.store.fingerprints import Fingerprinter

TRAIN = "\ndef train():\n    return "


@pytest.fixture
def load_project(monkeypatch):
    """Return a function that writes files, imports `project/script.py` afresh, and returns its globals."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def unload_modules():
        for name, module in list(sys.modules.items()):
            locations = [vars(module).get("__file__"), *vars(module).get("__path__", ())] if module else []
            if any(str(location).startswith(str(root)) for location in locations):
                del sys.modules[name]

    def load(files):
        for name, text in files.items():
            (path := Path("project", name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        unload_modules()
        for name in ("project", "editable"):
            monkeypatch.syspath_prepend(root / name)
        return vars(importlib.import_module("script"))

    root = Path.cwd()
    yield load
    unload_modules()


def get_key(function, **settings):
    return Recipe.of("train", settings, source=function).key


# In each case, the edit replaces `<1>` with 2 in place of 1.
RELEVANT_EDITS = {
    "body": {"script.py": TRAIN + "<1>"},
    "default": {"script.py": "def train(x=<1>): return x"},
    "constant": {"script.py": "A = <1>\nB = A * 2" + TRAIN + "B"},
    "editable install": {"script.py": "from lab import f" + TRAIN + "f()", "../editable/lab.py": "def f(): return <1>"},
    "function-level import": {
        "script.py": "def train():\n    from lab import a\n    return a.f()",
        "lab/__init__.py": "",
        "lab/a.py": "from .b import *\ndef f(): return g()",
        "lab/b.py": "def g(): return <1>",
    },
    "namespace package": {"script.py": "import lab.a" + TRAIN + "lab.a.f()", "lab/a.py": "def f(): return <1>"},
    "re-export under the module's name": {
        "script.py": "from lab import f" + TRAIN + "f()",
        "lab/__init__.py": "from lab.f import f",
        "lab/f.py": "def f(): return <1>",
    },
    "swapped import": {
        "script.py": "from lab import f<1> as f" + TRAIN + "f()",
        "lab.py": "def f1(): return 1\ndef f2(): return 2",
    },
    "inherited method": {"script.py": "class A:\n    def f(self): return <1>\nclass B(A): pass" + TRAIN + "B().f()"},
    "decorator": {"script.py": "def twice(f): return lambda: <1> * f()\n@twice" + TRAIN + "1"},
    "library decorator": {"script.py": "import functools\ndef f(): return <1>\n@functools.cache" + TRAIN + "f()"},
    "closure": {"script.py": "def make(n):\n    def train(): return n\n    return train\ntrain = make(<1>)"},
    "getattr on a module": {"script.py": "import lab" + TRAIN + "getattr(lab, 'f')()", "lab.py": "f = lambda: <1>"},
    "globals": {"script.py": "def f(): return <1>" + TRAIN + "globals()['f']()"},
    "import_module": {
        "script.py": "import importlib" + TRAIN + "importlib.import_module('l' + 'ab').X",
        "lab.py": "X = <1>",
    },
    "registry": {
        "script.py": "from lab import TABLE, register\n@register\ndef f(): return <1>" + TRAIN + "TABLE['f']()",
        "lab.py": "TABLE = {}\ndef register(f): TABLE[f.__name__] = f",
    },
    "singledispatch": {
        "script.py": "from functools import singledispatch\n@singledispatch\ndef f(x): pass\n"
        "@f.register\ndef _(x: int): return <1>" + TRAIN + "f(0)"
    },
    "item assignment": {"script.py": "T = {}\nfor k in 'a':\n    T[k] = <1>" + TRAIN + "T['a']"},
    "import side effect": {
        "script.py": "import random, lab" + TRAIN + "random.random()",
        "lab.py": "import random\nrandom.seed(<1>)",
    },
    "assignment by another module": {"script.py": "import lab\nlab.X = <1>" + TRAIN + "lab.X", "lab.py": "X = 0"},
    "assignment by unreached code": {"script.py": "def f():\n    global X\n    X = <1>\n_ = f()" + TRAIN + "X"},
    "class attribute": {"script.py": "class C:\n    x = 0\ndef f(): C.x = <1>\n_ = f()" + TRAIN + "C.x"},
    "child process": {
        "script.py": "from simyard.runtime.children import Child" + TRAIN + "Child().call('lab:f')",
        "lab.py": "def f(): return <1>",
    },
    "child script": {
        "script.py": "import subprocess, sys" + TRAIN + "subprocess.check_output([sys.executable, 'project/lab.py'])",
        "lab.py": "if __name__ == '__main__':\n    print(<1>)",
    },
    "file beside the script": {
        "script.py": "from pathlib import Path" + TRAIN + "(Path(__file__).parent / 'data' / 'a.txt').read_text()",
        "data/a.txt": "<1>",
    },
    "directory in a variable": {
        "script.py": "from pathlib import Path\nDATA = Path(__file__).parent / 'data'"
        + TRAIN
        + "[path.read_text() for path in DATA.iterdir()]",
        "data/a.txt": "<1>",
    },
    "rglob in the current directory": {
        "script.py": "from pathlib import Path" + TRAIN + "[path.read_text() for path in Path('.').rglob('*.txt')]",
        "../data/deep/a.txt": "<1>",
    },
    "rglob beside the script": {
        "script.py": "from pathlib import Path\nHERE = Path(__file__).parent"
        + TRAIN
        + "[path.read_text() for path in HERE.rglob('*.txt')]",
        "data/a.txt": "<1>",
    },
    "docstring that is read": {"script.py": "import lab" + TRAIN + "lab.f.__doc__", "lab.py": "def f(): '<1>'"},
    "docstring through inspect": {"script.py": "from inspect import getdoc\nclass C: '<1>'" + TRAIN + "getdoc(C)"},
    "relative file": {"script.py": TRAIN + "open('table.txt').read()", "../table.txt": "<1>"},
    "formatted name": {"script.py": TRAIN + "open('data/%s.txt' % 'a').read()", "../data/a.txt": "<1>"},
    "shell script": {
        "script.py": "import subprocess" + TRAIN + "subprocess.getoutput('sh run.sh --fast')",
        "../run.sh": "echo <1>",
    },
    "file named in a file": {
        "script.py": "import json" + TRAIN + "open(json.load(open('config.json'))['table']).read()",
        "../config.json": '{"table": "table.txt"}',
        "../table.txt": "<1>",
    },
    "overload in another module": {
        "script.py": "import overloads\nfrom lab import f" + TRAIN + "f(0)",
        "lab.py": "import functools\n@functools.singledispatch\ndef f(x): pass",
        "overloads.py": "from lab import f\n@f.register\ndef _(x: int): return <1>",
    },
    "subclass in another module": {
        "script.py": "import plugin\nfrom lab import Base" + TRAIN + "Base.__subclasses__()[0]().f()",
        "lab.py": "class Base: pass",
        "plugin.py": "from lab import Base\nclass Plugin(Base):\n    def f(self): return <1>",
    },
    "dotted name": {"script.py": "import pydoc" + TRAIN + "pydoc.locate('lab.f')()", "lab.py": "def f(): return <1>"},
    "attribute dictionary": {
        "script.py": "class D(dict): __getattr__ = dict.__getitem__\nCONFIG = D(lr=<1>)" + TRAIN + "CONFIG.lr"
    },
    "package data": {
        "script.py": "import lab" + TRAIN + "lab.read('a' + '.txt')",
        "lab/__init__.py": "from importlib.resources import files\n"
        "def read(name): return (files(__name__) / name).read_text()",
        "lab/a.txt": "<1>",
    },
}


def substitute(files, value):
    return {name: text.replace("<1>", value) for name, text in files.items()}


@pytest.mark.parametrize("files", RELEVANT_EDITS.values(), ids=RELEVANT_EDITS)
def test_edit_that_changes_the_result_changes_the_key(load_project, files, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # A child would reuse bytecode from the same second.
    keys, results = [], []
    for value in "121":
        train = load_project(substitute(files, value))["train"]
        keys.append(get_key(train))
        results.append(train())
        assert get_key(train) == keys[-1]  # Running it, and so importing more, changes nothing.
    assert results[0] != results[1]
    assert keys[0] == keys[2] != keys[1]


IRRELEVANT_EDITS = {
    "comment": {"script.py": "# <1>" + TRAIN + "0  # <1>"},
    "docstrings": {"script.py": "'''<1>'''\nclass C:\n    '''<1>'''\n    x = 0\n    '''<1>'''" + TRAIN + "C"},
    "unreached function": {"script.py": "import lab" + TRAIN + "lab.f()", "lab.py": "f = int\ndef g(): return <1>"},
    "shadowed name": {"script.py": "def report(): return <1>\ndef train(report=0): return report"},
    "main block": {"script.py": TRAIN + "0\nif __name__ == '__main__':\n    print(<1>)"},
    "step options": {
        "script.py": "from simyard.tasks import step\n@step(retries=<1>)\ndef train(work): return 0",
    },
    "a subpackage's data": {
        "script.py": "import lab" + TRAIN + "lab.f()",
        "lab/__init__.py": "def f(): return __file__",
        "lab/reports/__init__.py": "",
        "lab/reports/page.html": "<1>",
    },
    "logging configuration": {
        "script.py": "import logging\nlambda: logging.basicConfig(filename='run.txt')" + TRAIN + "0",
        "../run.txt": "<1>",
    },
    "rglob in an argument": {"script.py": "def train(root): return root.rglob('*.txt')", "../results/a.txt": "<1>"},
    "log file": {"script.py": TRAIN + "open('calls.log', 'a').write('x')", "../calls.log": "<1>"},
    "output name": {"script.py": "def train(work): return work.folder / 'a.txt'", "../a.txt": "<1>"},
    "file beside the script": {
        "script.py": "from pathlib import Path\nHERE = Path(__file__).parent" + TRAIN + "HERE / 'a.txt'",
        "b.txt": "<1>",
    },
}


@pytest.mark.parametrize("files", IRRELEVANT_EDITS.values(), ids=IRRELEVANT_EDITS)
def test_edit_that_cannot_change_the_result_keeps_the_key(load_project, files):
    assert len({get_key(load_project(substitute(files, value))["train"]) for value in "12"}) == 1


def test_layout_and_location_do_not_count(load_project):
    one_file = {"script.py": "def f(a, b): return a + b" + TRAIN + "f(1, 'x')"}
    two_files = {
        "script.py": "from lab import f" + TRAIN + 'f(\n  1,\n  "x",\n)',
        "lab.py": "def f(a, b):\n  return (a+b)",
    }
    assert get_key(load_project(one_file)["train"]) == get_key(load_project(two_files)["train"])


@pytest.mark.parametrize(
    "source",
    [
        "LR = float(os.environ['LR'])\nf = lambda: LR",
        "f = lambda: os.getenv('LR')",
        "f = lambda: os.path.expandvars('$LR')",
    ],
)
def test_environment_that_the_code_reads_counts(load_project, monkeypatch, source):
    keys = []
    for name, value in [("LR", "1"), ("LR", "2"), ("UNRELATED", "1")]:
        monkeypatch.setenv(name, value)
        files = {"script.py": "def train():\n    import lab\n    return lab.f()", "lab.py": f"import os\n{source}"}
        keys.append(get_key(load_project(files)["train"]))
    assert keys[0] != keys[1] == keys[2]


def test_memoization_table_does_not_change_the_key(load_project):
    train = load_project({"script.py": "TABLE = {}" + TRAIN + "TABLE.setdefault(1, 2)"})["train"]
    key = get_key(train)
    train()
    assert get_key(train) == key


def test_variable_that_the_flow_modifies_changes_the_key(load_project):
    source = "CONFIG = {}\ndef configure(lr): CONFIG['lr'] = lr" + TRAIN + "CONFIG.setdefault('lr', 0)"
    script, keys = load_project({"script.py": source}), set()
    for lr in (1, 2):
        script["configure"](lr)
        keys.add(get_key(script["train"]))
    assert len(keys) == 2


def test_code_edited_after_its_import_has_neither_the_old_nor_the_new_key(load_project):
    files = {"script.py": "import lab" + TRAIN + "lab.f()", "lab.py": "def f(): return 1"}
    train = load_project(files)["train"]
    old_key = get_key(train)
    Path("project/lab.py").write_text("def f(): return 1  # A comment.\ndef g(): pass")
    assert get_key(train) == old_key
    Path("project/lab.py").write_text("def f(): return 2")
    assert len({old_key, get_key(train), get_key(load_project({})["train"])}) == 3


def test_reached_libraries_and_their_requirements_count_without_being_imported(load_project):
    site = Path("editable")
    for name, requirement in (("solver", "Requires-Dist: backend>=1\n"), ("backend", ""), ("unused", "")):
        (metadata := site / f"{name}_lib-1.0.dist-info".replace("backend_lib", "backend")).mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n{requirement}")
        (metadata / "RECORD").write_text(f"{name}.py,,\n")
        (site / f"{name}.py").write_text("raise ImportError")
    train = load_project({"script.py": "def train():\n    import solver\n    solver.solve()"})["train"]
    versions = Recipe.of("train", {}, source=train).versions
    assert versions == {"python": "{}.{}".format(*sys.version_info), "solver-lib": "1.0", "backend": "1.0"}


ARGUMENTS = """
import argparse, collections, dataclasses, datetime, enum, functools, math, pydantic
@dataclasses.dataclass
class Adam: lr: float
@dataclasses.dataclass
class SGD: lr: float
class AdamModel(pydantic.BaseModel): lr: float
class SGDModel(pydantic.BaseModel): lr: float
class A(enum.StrEnum): X = "x"
class B(enum.StrEnum): X = "x"
class Plain:
    def __init__(self, lr): self.lr = lr
    def get(self): return self.lr
Pair = collections.namedtuple("Pair", "a b")
def scale(k): return lambda x: k * x
VALUES = [
    Adam(0.1), SGD(0.1), Adam(0.2), AdamModel(lr=0.1), SGDModel(lr=0.1), {"lr": 0.1}, A.X, B.X, "x", Adam, SGD,
    {"a": 1, "b": 2}, {"b": 2, "a": 1}, collections.OrderedDict(a=1, b=2), (1, 2), [1, 2], Pair(1, 2), range(1, 3),
    Plain(1), Plain(2), Plain(1).get, Plain(2).get, scale(1), scale(2), lambda x: x, lambda x: -x, math.sin, math.cos,
    functools.partial(max, 1), functools.partial(max, 2), argparse.Namespace(a=1), argparse.Namespace(a=2),
    datetime.date(2027, 1, 1), datetime.date(2027, 1, 2), 1j, 0.0, -0.0,
]
"""


def test_arguments_count_by_type_value_and_order(load_project):
    first, second = (
        [get_key("v1", x=value) for value in load_project({"script.py": ARGUMENTS})["VALUES"]] for _ in "12"
    )
    assert first == second
    assert len(set(first)) == len(first)


def test_numerical_arguments_count_by_type_and_value():
    import numpy as np
    import torch

    def create_values():
        tensors = [torch.ones(2), torch.zeros(2), torch.ones(2, dtype=torch.bfloat16), torch.float32, torch.float64]
        optimizers = [torch.optim.Adam, torch.optim.SGD, torch.nn.LeakyReLU(0.1), torch.nn.LeakyReLU(0.2)]
        generators = [np.random.default_rng(0), np.random.default_rng(1)]
        return [1.0, np.float64(1), np.float32(1), np.sin, np.cos, np.float32, *tensors, *optimizers, *generators]

    first, second = ([get_key("v1", x=value) for value in create_values()] for _ in "12")
    assert first == second
    assert len(set(first)) == len(first)


def test_code_of_an_arguments_class_counts(load_project):
    source = "import dataclasses\n@dataclasses.dataclass\nclass C:\n    def f(self): return <1>"
    keys = {get_key("v1", x=load_project(substitute({"script.py": source}, value))["C"]()) for value in "12"}
    assert len(keys) == 2


@pytest.mark.parametrize(
    "argument", ["project/data/a.txt", "project/data", "project/data/*.txt", "lab.f", "project/lab.py:f", "lab:f"]
)
def test_string_that_names_a_file_or_function_counts_by_content(load_project, argument):
    keys = set()
    for value in "12":
        load_project(substitute({"script.py": "", "data/a.txt": "<1>", "lab.py": "def f(): return <1>"}, value))
        keys.add(get_key("v1", x=argument))
    assert len(keys) == 2


def test_key_is_the_same_when_run_imported_or_moved(load_project):
    source = """
import dataclasses, json, logging, pathlib
from simyard.store import Recipe
log, HERE = logging.getLogger(__name__), pathlib.Path(__file__).parent
@dataclasses.dataclass
class Settings: lr: float = 0.1
DEFAULT = Settings()
def train(): log.info(HERE / "a.txt", DEFAULT)
def get_key(): return Recipe.of("train", {"settings": Settings()}, source=train).key
if __name__ == "__main__":
    print(json.dumps(get_key()))
"""
    key = load_project({"script.py": source, "a.txt": "1"})["get_key"]()
    shutil.copytree("project", "moved")
    for command in (["moved/script.py"], ["-m", "moved.script"]):
        assert json.loads(subprocess.check_output([sys.executable, *command])) == key


def test_exception_is_keyed_without_its_traceback():
    from tblib import pickling_support

    @pickling_support.install
    class UpstreamError(Exception):
        pass

    with pytest.raises(UpstreamError) as raised:
        raise UpstreamError("a")
    same, other, actual = map(Fingerprinter().fingerprint_value, (UpstreamError("a"), UpstreamError("b"), raised.value))
    assert actual == same != other

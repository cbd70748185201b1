"""Jinja as transformers sets it up for chat templates, with a fixed date."""

import json
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from tokmap.conversation import BrokenRow

# The variables that are printed at the two ends of a `{% generation %}` block.
GENERATION_ENDS = ("generation_block_start", "generation_block_end")

_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_ATTRIBUTES = frozenset(["index", "index0", "first", "last", "length", "previtem", "nextitem"])
_STRING_METHODS = frozenset(["strip", "lstrip", "rstrip", "split", "startswith", "endswith", "replace"])


class Template:
    """A compiled chat template. Raises jinja's `TemplateSyntaxError`. Only `process` bounds its time and memory."""

    def __init__(self, source: str, variables: dict[str, Any], date: str) -> None:
        environment = _Environment(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols])
        environment.filters["tojson"] = _to_json
        environment.globals.update(
            raise_exception=_raise_exception,
            strftime_now=lambda format: datetime.fromisoformat(date).strftime(format),
            dict=_Dict(),
            namespace=_Namespace,
        )
        tree = environment.parse(source)
        self.names = _names_read(tree)
        self.has_generation_blocks = GENERATION_ENDS[0] in self.names
        self._compiled = environment.from_string(tree)
        unset = {"tools": None, "documents": None, "add_generation_prompt": False} | dict.fromkeys(GENERATION_ENDS, "")
        self._variables = environment.globals | unset | variables

    def render(self, variables: dict[str, Any]) -> str:
        compiled = self._compiled
        # `compiled.render` copies the globals twice, which takes as long as a short conversation does.
        context = Context(compiled.environment, self._variables | variables, None, compiled.blocks)
        try:
            return "".join(compiled.root_render_func(context))
        except MemoryError:
            raise
        except Exception as error:  # a template can provoke any of Python's
            cause = error if type(error) is TemplateError else f"{type(error).__name__}: {error}"
            raise BrokenRow(f"the chat template fails on it ({cause!s:.300})") from None


def _names_read(tree: nodes.Template) -> frozenset[str]:
    """The variables and keys that a template may read: those that it names, and all its strings."""
    variables = [node.name for node in tree.find_all(nodes.Name) if node.ctx == "load"]
    keys = [node.attr for node in tree.find_all(nodes.Getattr) if node.node != nodes.Name("loop", "load")]
    strings = [node.value for node in tree.find_all(nodes.Const) if isinstance(node.value, str)]
    return frozenset([*variables, *keys, *strings])


class _Environment(ImmutableSandboxedEnvironment):
    """Answers the look-ups that the sandbox always allows without asking it. They are most of a rendering's time."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if (
            (kind is LoopContext and attribute in _LOOP_ATTRIBUTES)
            or (kind is str and attribute in _STRING_METHODS)
            or (kind is dict and attribute == "get")
        ):
            return getattr(obj, attribute)
        if kind is _Namespace and attribute[0] != "_" and type(value := getattr(obj, attribute, None)) in (bool, int):
            return value
        return super().getattr(obj, attribute)


class _Generation(Extension):
    """The `{% generation %}` tag. It prints one variable before its body and one after, for marks to go in."""

    tags = {"generation"}  # noqa: RUF012 (jinja declares it so)

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        start, end = (nodes.Output([nodes.Name(name, "load")]) for name in GENERATION_ENDS)
        return nodes.Scope([start, *body, end]).set_lineno(line)


class _Namespace(Namespace):
    """Takes no private names, through which a template could pose as another kind of object."""

    def __init__(self, /, *pairs: Any, **values: Any) -> None:
        super().__init__()
        for name, value in dict(*pairs, **values).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise SecurityError(f"a namespace cannot hold the private name {name!r}")
        super().__setitem__(name, value)


class _Dict:
    """Makes dicts without handing over the class, whose `dict.update(message, ...)` would change a message."""

    def __call__(self, /, *pairs: Any, **values: Any) -> dict[Any, Any]:
        return dict(*pairs, **values)

    def fromkeys(self, keys: Any, value: Any = None) -> dict[Any, Any]:
        return dict.fromkeys(keys, value)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own filter would escape HTML and sort the keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)

"""Prints docs/reference-python.md, from the package's docstrings. It reads the sources, so nothing has to be built."""

import ast
import inspect
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

PACKAGE = Path(__file__).with_name("stagetimer")
INTRODUCTION = """# Python reference

<!-- Made by `make` from the docstrings in src/python/stagetimer. Edit those. -->

[The guide](python.md) shows these names at work. A wrong argument raises `TypeError` or `ValueError`, and a profile
that cannot be started or written raises `RuntimeError`. A `Duration` is seconds, a `timedelta`, or text such as "100ms".
"""
FIRST = ["Timer", "Request", "Readable", "Block"]

Definition = ast.ClassDef | ast.FunctionDef


def parse(path: Path) -> ast.Module:
    return ast.parse(path.read_text(encoding="utf-8"))


def exported(module: ast.Module) -> list[str]:
    lists = (line.value for line in module.body if isinstance(line, ast.Assign) and "__all__" in ast.dump(line))
    return list(ast.literal_eval(next(lists)))


def definitions(name: str, modules: list[ast.Module]) -> list[Definition]:
    """Timer has two: the extension's, and the one that derives from it."""
    return [line for module in modules for line in module.body if isinstance(line, Definition) and line.name == name]


def signature(name: str, function: ast.FunctionDef) -> str:
    parameters = re.sub(r"^self(, )?", "", ast.unparse(function.args))
    result = f" -> {ast.unparse(function.returns)}" if function.returns and function.name != "__init__" else ""
    is_property = any(ast.unparse(decorator) == "property" for decorator in function.decorator_list)
    text = f"{name}: {result.removeprefix(' -> ')}" if is_property else f"{name}({parameters}){result}"
    return "`" + re.sub(r"\b_\w+\.|\b_(?=[A-Z])|: 'Unpack\[.*?\]'", "", text) + "`"


def fields(body: list[ast.stmt]) -> Iterator[str]:
    """A list item for each key or constant, with the string that follows it."""
    for line, following in itertools.pairwise([*body, ast.Pass()]):
        if isinstance(line, ast.Assign | ast.AnnAssign) and not ast.unparse(line).startswith("_"):
            about = f": {ast.literal_eval(following.value)}" if isinstance(following, ast.Expr) else ""
            yield f"- `{ast.unparse(line)}`{about}"


def describe(prefix: str, parts: list[Definition]) -> Iterator[str]:
    name = parts[0].name
    body = [line for part in parts if isinstance(part, ast.ClassDef) for line in part.body]
    functions = [line for line in body if isinstance(line, ast.FunctionDef)]
    yield f"## {prefix}{name}"
    for function in parts[0], *functions:
        if isinstance(function, ast.FunctionDef) and function.name in (name, "__init__") and name != "Span":
            yield signature(name, function)
    yield from filter(None, map(ast.get_docstring, parts))
    if items := list(fields(body)):
        yield "\n".join(items)
    for function in functions:
        if not function.name.startswith("_") and (about := ast.get_docstring(function)):
            yield from (f"### {name}.{function.name}", signature(function.name, function), about)


def paragraphs() -> Iterator[str]:
    private = [parse(path) for path in sorted(PACKAGE.glob("_*.py*")) if path.is_file()]
    names = exported(parse(PACKAGE / "__init__.py"))
    modules = [name for name in names if (PACKAGE / f"{name}.py").exists()]
    for name in dict.fromkeys(FIRST + [name for name in names if name not in modules]):
        yield from describe("stagetimer." if name in names else "", definitions(name, private))
    for name in modules:
        module = parse(PACKAGE / f"{name}.py")
        yield from (f"## stagetimer.{name}", inspect.cleandoc(ast.get_docstring(module) or ""))
        for member in exported(module):
            yield from describe(f"stagetimer.{name}.", definitions(member, [module]))


if __name__ == "__main__":
    print(INTRODUCTION, "\n\n".join(paragraphs()), sep="\n")

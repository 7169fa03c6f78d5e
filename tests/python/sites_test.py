#!/usr/bin/env python3
"""What the package reads from a `with` statement's bytecode, against its syntax tree, in this Python's own library."""

import ast
import asyncio
import contextlib
import dis
import os
import types
from pathlib import Path

from stagetimer._sites import AWAITS, RUNS_THROUGH, YIELDS, classify
from support import ROOT, run_tests, same

FILES = [*Path(asyncio.__file__).parent.glob("*.py"), contextlib.__file__, os.__file__, *ROOT.glob("tests/python/*.py")]


def expected(node):
    """The most that can interrupt the code under a node, outside the functions that it defines."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.GeneratorExp):
        return RUNS_THROUGH
    if isinstance(node, ast.Yield | ast.YieldFrom):
        return YIELDS
    awaits = isinstance(node, ast.Await | ast.AsyncFor | ast.AsyncWith) or getattr(node, "is_async", False)
    return max([AWAITS if awaits else RUNS_THROUGH, *map(expected, ast.iter_child_nodes(node))])


def entries_of(code):
    """(line, offset, code) for each instruction that calls an __enter__."""
    line, before = None, None
    starts = dict(dis.findlinestarts(code))
    for each in dis.get_instructions(code):
        line = starts.get(each.offset) or line
        if each.opname in ("SETUP_WITH", "BEFORE_WITH") or (each.opname == "CALL" and before == "__enter__"):
            yield line, each.offset, code
        before = each.argrepr if each.opname == "LOAD_SPECIAL" else None
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from entries_of(inner)


def test_each_with_statement_is_known_for_what_it_holds():
    seen = set()
    for path in FILES:
        tree = ast.parse(Path(path).read_bytes())
        statements = {node.lineno: node for node in ast.walk(tree) if isinstance(node, ast.With)}
        for line, offset, code in entries_of(compile(tree, path, "exec")):
            if line in statements:
                kind = max(map(expected, statements[line].body))
                same((path, line, classify(code, offset)), (path, line, kind))
                seen.add(kind)
    same(seen, {RUNS_THROUGH, AWAITS, YIELDS})


run_tests(globals())

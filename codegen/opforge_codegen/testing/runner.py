"""Decides which checks an op gets, and runs them on the built package."""

import doctest
import random
import re
import sys
from collections.abc import Callable, Collection, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import ml_dtypes
import numpy as np

from opforge_codegen.dtypes import DType
from opforge_codegen.model import Backend, Op
from opforge_codegen.project import Project, ProjectError
from opforge_codegen.testing import cells, devices, gradients, references, templated
from opforge_codegen.testing.picker import Picker
from opforge_codegen.testing.report import Failure, Outcome, Skip, Verdict


class Session:
    """Imports a project's built package, and puts its references within reach."""

    def __init__(self, project: Project, backends: Collection[str]) -> None:
        self.project, self.backends = project, backends
        folders = (project.generated, project.root, project.root / "tests")
        sys.path[:0] = [str(folder.resolve()) for folder in folders]
        self.package = import_module(project.suite.package)
        if not hasattr(self.package, "supports"):
            raise ProjectError(f"{self.package} hides the package; give that another name")

    def check(self, op: Op) -> Iterator[Outcome]:
        yield from self._cells(op)
        if op.differentiates:
            yield _outcome("finite differences", None, partial(_differences, op))
        elif op.gradients and not op.bodies:
            check = partial(templated.check_gradients, op, _picker(op), self.package)
            yield _outcome("finite differences", None, check)
        if op.examples:
            yield _outcome("examples", None, partial(self._examples, op))

    def _cells(self, op: Op) -> Iterator[Outcome]:
        try:
            reference = references.find(op)
        except Failure as failure:
            yield Outcome("reference", None, Verdict.FAILED, str(failure))
            return
        for backend in op.backends:
            for dtype in backend.data if backend.name in self.backends else ():
                check = partial(self._cell, op, backend, dtype, reference)
                yield _outcome(backend.name, dtype.name, check)

    def _cell(
        self, op: Op, backend: Backend, dtype: DType, reference: Callable[..., Any] | None
    ) -> None:
        if not op.bodies and not reference:
            raise Skip("it has no reference")
        upload = devices.uploader(backend.name)
        if upload is None:
            raise Skip("no device")
        if not self.package.supports(op.name, dtype.name, upload(np.zeros(1, np.uint8))):
            raise Skip("the device lacks it")
        kernel = getattr(self.package, op.name)
        cells.Cell(op, backend, dtype, kernel, reference, upload).check(_picker(op, dtype))

    def _examples(self, op: Op) -> None:
        text, project = op.examples or "", self.project
        absent = {x.name for x in project.declared.ops} - {x.name for x in project.suite.ops}
        if project.selection.dtypes or absent.intersection(re.findall(r"\w+", text)):
            raise Skip("they may need what the selection leaves out")
        names = {"np": np, "bfloat16": ml_dtypes.bfloat16, "ops": self.package}
        names[project.suite.package] = self.package
        test = doctest.DocTestParser().get_doctest(text, names, op.name, None, None)
        runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
        printed: list[str] = []
        if runner.run(test, out=printed.append).failed:
            raise Failure(re.sub(r"\*{70}\n.*\n", "", "".join(printed)).rstrip())


def _differences(op: Op) -> None:
    """Once for each body and choice of kinds, since all widths are judged in the widest."""
    distinct = {
        (op.bodies[dtype], *(d.kind if d.is_inexact else d for d in binding.values())): binding
        for backend in op.backends
        for dtype in backend.data
        for binding in cells.bindings(backend, dtype)
    }
    for binding in distinct.values():
        gradients.check(op, _picker(op, *binding.values()), binding)


def _picker(op: Op, *dtypes: DType) -> Picker:
    """It makes the same choices on every run."""
    return Picker(random.Random(" ".join([op.name, *map(str, dtypes)])).randint)


def _outcome(subject: str, dtype: str | None, check: Callable[[], None]) -> Outcome:
    try:
        with np.errstate(all="ignore"):
            check()
    except Failure as failure:
        return Outcome(subject, dtype, Verdict.FAILED, str(failure))
    except Skip as skip:
        return Outcome(subject, dtype, Verdict.SKIPPED, str(skip))
    return Outcome(subject, dtype, Verdict.PASSED)

"""The one conversion from whatever users hold to an operator."""

from sketchla._types import MatrixLike
from sketchla.operators.base import Operator
from sketchla.operators.kernel import KernelOperator
from sketchla.operators.stored import RowsOperator
from sketchla.operators.user import UserOperator
from sketchla.rows import as_rows
from sketchla.rows.kernel import KernelRows


def is_operator(value: MatrixLike) -> bool:
    """Tell whether a value can only multiply, so that `as_rows` cannot read it."""
    return isinstance(value, Operator) or hasattr(value, "matvec")


def as_operator(value: MatrixLike, name: str) -> Operator:
    """Return a stored matrix or a user's operator as an `Operator`."""
    if isinstance(value, Operator):
        return value
    if is_operator(value):
        return UserOperator(value, name)
    rows = as_rows(value, name)
    return KernelOperator(rows) if isinstance(rows, KernelRows) else RowsOperator(rows)

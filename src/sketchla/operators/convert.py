"""The one conversion from whatever users hold to an operator."""

from sketchla._types import MatrixLike
from sketchla.operators.base import Operator
from sketchla.operators.stored import RowsOperator
from sketchla.operators.user import UserOperator
from sketchla.rows import as_rows


def is_operator(value: MatrixLike) -> bool:
    """Tell whether a value can only multiply, so that `as_rows` cannot read it."""
    return isinstance(value, Operator) or hasattr(value, "matvec")


def as_operator(value: MatrixLike, name: str) -> Operator:
    """Return a stored matrix or a user's operator as an `Operator`."""
    if isinstance(value, Operator):
        return value
    return UserOperator(value, name) if is_operator(value) else RowsOperator(as_rows(value, name))

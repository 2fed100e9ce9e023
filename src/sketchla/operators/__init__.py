"""Matrices that are known by their products with blocks of vectors."""

from sketchla.operators.base import Operator
from sketchla.operators.convert import as_operator, is_operator
from sketchla.operators.stored import RowsOperator
from sketchla.operators.user import UserOperator

__all__ = ["Operator", "RowsOperator", "UserOperator", "as_operator", "is_operator"]

"""An environment's spaces as plain data, and the conversion between its values and ours."""

from headrace.spaces.arrays import Array, BadValue, Columns, Layout, WrongForm, row_bytes
from headrace.spaces.observations import Observations
from headrace.spaces.pair import Spaces
from headrace.spaces.space import Space

__all__ = ["Array", "BadValue", "Columns", "Layout", "Observations", "Space", "Spaces", "WrongForm", "row_bytes"]

"""Groups rows by their ids with only sorts and gathers, which every runtime has."""

from __future__ import annotations

from typing import Any

from protosurgeon.rewrite.patterns import op
from protosurgeon.targets.lowerings.expressions import (
    append_row,
    as_int,
    ascending_order,
    clamp,
    column,
    concat,
    flatten,
    head,
    indices_below,
    largest,
    tail,
    take,
    where,
)


class Groups:
    """The rows that have each id from 0 to `count - 1`. Rows with other ids are in no group.

    A marker for each group is sorted in among the ids. A group then lies between its marker and
    the next, so the cost is that of a sort, and not the product of rows and groups.
    """

    def __init__(self, ids: Any, count: Any) -> None:
        self._count = as_int(count)
        ids = clamp(as_int(flatten(ids)), -1, self._count)
        row_count = op.Size(ids)
        marker_ids = indices_below(self._count + 1)
        order = ascending_order(concat(ids * 2 + 1, marker_ids * 2))
        self._sorted_rows = op.Minimum(order, row_count)  # A marker reads one row past the last.

        places = indices_below(op.Size(order))
        marker_places = where(op.Less(order, row_count), op.Size(order), places)
        self._markers = op.TopKV2(-marker_places, self._count + 1)[1]

        self.splits = self._markers - marker_ids
        """For each id up to and including `count`, the number of rows that have a lower one."""
        self.sizes = tail(self.splits, 1) - head(self.splits, self._count)
        """The number of rows in each group."""

    def reduce(self, reduction: str, rows: Any, neutral: Any) -> Any:
        """Applies a reduction such as Sum to the rows of each group and to a neutral scalar."""
        width = largest(self.sizes, 0) + 1
        places = column(head(self._markers, self._count)) + indices_below(width)
        places = op.Minimum(places, column(tail(self._markers, 1)))
        members = take(append_row(rows, neutral), take(self._sorted_rows, places))
        return op(reduction)(members, 1)

    def last_rows(self) -> Any:
        """Returns the index of each group's last row, or the number of rows if it has none."""
        return take(self._sorted_rows, tail(self._markers, 1) - 1)


def count_for(ids: Any) -> Any:
    """Returns the number of groups that some ids need, which is the highest plus 1."""
    return largest(as_int(flatten(ids)), -1) + 1

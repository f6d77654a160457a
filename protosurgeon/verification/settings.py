"""What the user can say about a verification."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from protosurgeon.errors import SurgeryError
from protosurgeon.execute.feeds.given import FeedsLike
from protosurgeon.execute.feeds.images import PixelRange

DEFAULT_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Settings:
    """The options of `verify` that every kind of pair takes."""

    feeds: FeedsLike = field(default_factory=dict)
    pixel_range: str | Sequence[float] | None = None
    batch_size: int = 2
    seed: int = 0
    atol: float = DEFAULT_TOLERANCE
    rtol: float = DEFAULT_TOLERANCE
    allow_side_effects: bool = False
    ignored_feeds: Sequence[str] = ()
    """Keys of the feeds to pass over, such as those of inputs that have become constants."""

    def __post_init__(self) -> None:
        are_sizes = all(0 <= value < math.inf for value in (self.seed, self.atol, self.rtol))
        if self.batch_size < 1 or not are_sizes:
            raise SurgeryError(
                "--batch-size must be at least 1, and --seed, --atol and --rtol at least 0."
            )
        self.pixels()

    def pixels(self) -> PixelRange | None:
        """Returns what --pixel-range says."""
        return None if self.pixel_range is None else PixelRange.parse(self.pixel_range)

    def pixels_to_verify_with(self) -> PixelRange:
        """Returns what --pixel-range says, or 0 to 1. Any range makes a fair comparison."""
        return self.pixels() or PixelRange(0, 1)

    @property
    def is_lenient(self) -> bool:
        """Whether the user accepts more than rounding."""
        return max(self.atol, self.rtol) > DEFAULT_TOLERANCE

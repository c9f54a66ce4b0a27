"""Tells a Larder mount what a training job reads next. Outside a mount, it does nothing."""

from ._control import PrefetchError
from ._prefetch import Tier, prefetch
from ._ranges import ByteRange, Paths
from ._sampler import PrefetchSampler

__all__ = ["ByteRange", "Paths", "PrefetchError", "PrefetchSampler", "Tier", "prefetch"]

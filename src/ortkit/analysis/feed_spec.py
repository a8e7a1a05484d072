"""Where a model's inputs come from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import ortkit
from ortkit.analysis.images import ImageSpec
from ortkit.analysis.inputs import Attempt, Feed, Shapes, complete_inputs
from ortkit.analysis.reading import read_given


@dataclass(frozen=True)
class FeedSpec:
    """Plain values, so it pickles; `dataclasses.replace` makes a variant."""

    values: Mapping[str, str] = field(default_factory=dict)
    """A file or a literal for each name."""
    archives: tuple[str, ...] = ()
    """Files or ONNX test-data folders that hold values by name. `values` wins over them."""
    shapes: Shapes = field(default_factory=dict)
    fill: str = "auto"
    seed: int = 0
    image: ImageSpec = field(default_factory=ImageSpec)

    def make(self, session: ortkit.Session, attempt: Attempt | None = None) -> Feed:
        """Read what is given and make up the rest, as `complete_inputs` does.

        This may run the session, so time a first run on another one.
        """
        given = read_given(session, self.values, self.archives, self.shapes, self.image)
        return complete_inputs(
            session, given, shapes=self.shapes, fill=self.fill, seed=self.seed, attempt=attempt
        )

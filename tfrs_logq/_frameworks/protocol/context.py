"""What the framework and Keras are doing with the code that calls us."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from tfrs_logq._frameworks.records import Array


class Context(Protocol):
    # Whether an optimizer waits for the first step, so that a tower need not be built before.
    BUILDS_LATE: bool

    def keras(self) -> Any:
        """The Keras that this framework uses. Only TensorFlow's can be Keras 2."""

    def require_tensorflow(self, what: str, instead: str, error: type[Exception] = ...) -> None:
        """Raises on the other back ends, and says what to do there."""

    def shapes_are_fixed(self) -> bool:
        """Whether no shape may depend on the data."""

    def is_eager(self) -> bool: ...

    def may_be_training(self, x: Array = None) -> bool:
        """Whether gradients are being recorded. Some frameworks can tell only from an array."""

    def only_infers_shapes(self) -> bool:
        """Whether Keras makes this call only to build a model or to find shapes.

        It passes no `training` there, and its placeholders may be float whatever the inputs are.
        """

    def lacks_sizes(self, x: Array) -> bool:
        """Whether the sizes of `x` are made up, or symbols that the core cannot compute with."""

    def is_exporting(self) -> bool: ...

    def outside_graph(self) -> AbstractContextManager[object]:
        """A block that runs now, even while a graph is being traced."""

    def can_read_variables(self) -> bool:
        """Inside `outside_graph`."""

    def running_tower(
        self, owner: Any, parts: list[Any], training: bool | None
    ) -> AbstractContextManager[Callable[[Array], Array]]:
        """A block in which the layer `owner`, or None, calls a tower that consists of `parts`.

        Each part keeps the mode that its user set. It yields what moves an input to the tower.
        """

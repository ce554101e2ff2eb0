"""Saving, pickling and copying, for scorers and River metrics alike."""

import copy
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Self

from streamscore._aggregates.definitions import Metric
from streamscore._aggregates.plan import AggregationPlan
from streamscore._serialization.atomic import StrPath, open_atomic
from streamscore._serialization.format import (
    CorruptionErrorContext,
    build_header,
    check_kind,
    check_version,
    pack_arrays,
    restore_plan,
)
from streamscore._serialization.json_encoding import encode_with_checksum, to_json_compatible
from streamscore._serialization.metadata import validate_metadata
from streamscore._serialization.state_arrays import SavedState

# The saved state, its custom metrics, and the public attributes of a subclass instance.
PickledState = tuple[SavedState, Iterable[Metric], dict[str, object]]


class Saveable:
    """A mixin for a class that defines `_kind`, `_plan`, `_metadata`, `_serialize_state` and `_restore_state`."""

    __slots__ = ()
    _kind: ClassVar[str]
    _unpickle: ClassVar[object]

    if TYPE_CHECKING:

        @property
        def _plan(self) -> AggregationPlan: ...

        _metadata: dict[str, Any] | None

    def __init_subclass__(cls) -> None:
        """Give `cls` the function that its pickles name, whose name and arguments are part of the format.

        A class method would need a second global in the pickle, which makes a small one 15% slower.
        """
        super().__init_subclass__()

        def unpickle(saved: SavedState, custom_metrics: Iterable[Metric], attributes: dict[str, object]) -> object:
            return cls._from_pickled_state((saved, custom_metrics, attributes))

        unpickle.__module__, unpickle.__qualname__ = cls.__module__, f"{cls.__qualname__}._unpickle"
        cls._unpickle = staticmethod(unpickle)

    def _serialize_state(self) -> SavedState:
        """Return the fields that follow the header."""
        raise NotImplementedError

    def _restore_state(self, plan: AggregationPlan, saved: SavedState) -> None:
        """Initialize an instance from the fields that `_serialize_state` returned."""
        raise NotImplementedError

    @property
    def metadata(self) -> dict[str, Any]:
        """A small user-defined dict, such as a queue's offsets, which is saved with the state."""
        if self._metadata is None:
            self.metadata = {}
            return self.metadata
        return self._metadata

    @metadata.setter
    def metadata(self, metadata: dict[str, Any]) -> None:
        self._metadata = validate_metadata(metadata)  # type: ignore[misc]

    def to_dict(self) -> SavedState:
        """Return the state as a JSON-compatible dict, which `streamscore.from_dict` restores."""
        return {key: to_json_compatible(value) for key, value in self._build_saved_state().items()}

    def save(self, path: StrPath) -> None:
        """Write the state to `path` as JSON, replacing any existing file atomically."""
        chunks = encode_with_checksum(self._build_saved_state())
        with open_atomic(path) as file:
            file.writelines(chunks)

    def copy(self) -> Self:
        """Return an independent copy of the state."""
        return self._from_pickled_state(self._build_pickled_state())

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        saved, custom_metrics, attributes = self._build_pickled_state()
        return self._from_pickled_state((saved, custom_metrics, attributes and copy.deepcopy(attributes, memo)))

    def __reduce_ex__(self, protocol: object) -> tuple[object, PickledState]:
        return type(self)._unpickle, self._build_pickled_state()

    def _build_pickled_state(self) -> PickledState:
        attributes = getattr(self, "__dict__", {})
        attributes = attributes and {name: value for name, value in attributes.items() if not name.startswith("_")}
        return pack_arrays(self._build_saved_state()), self._plan.custom_metrics, attributes

    @classmethod
    def _from_pickled_state(cls, pickled: PickledState) -> Self:
        saved, custom_metrics, attributes = pickled
        check_version(saved, "the pickle")
        with CorruptionErrorContext("the pickle"):
            instance = cls._from_saved_state(saved, custom_metrics)
        for name, value in attributes.items():
            setattr(instance, name, value)
        return instance

    def _build_saved_state(self) -> SavedState:
        saved = build_header(self._kind, self._plan)
        saved |= self._serialize_state()
        if self._metadata:
            saved["metadata"] = validate_metadata(self._metadata)
        return saved

    @classmethod
    def _from_saved_state(cls, saved: SavedState, custom_metrics: Iterable[Metric]) -> Self:
        plan, saved = restore_plan(saved, custom_metrics)
        check_kind(cls._kind, plan.settings, saved)
        instance = cls.__new__(cls)
        instance._restore_state(plan, saved)
        if "metadata" in saved:
            instance.metadata = saved["metadata"]
        return instance

"""Classes by the names that stand for them in stored data, which so holds no pickle and no module path."""

from typing import Generic, TypeVar

from streamseg._lazy import import_all

T = TypeVar("T")


class Registry(Generic[T]):
    def __init__(self, noun: str, package: str) -> None:
        """`package` holds the built-in classes. Its modules are imported when an answer could depend on them."""
        self._noun, self._package = noun, package
        self._classes: dict[str, type[T]] = {}

    def add(self, kind: type[T]) -> None:
        """A class that is defined again takes its name over, as a notebook needs."""
        if (name := self.name_of(kind)) is None:
            return
        if not isinstance(name, str) or not name:
            raise TypeError(f"{kind.__name__}.stored_as must be a name, got {name!r}")
        if not kind.__module__.startswith("streamseg."):
            import_all(self._package)
        if (known := self._classes.get(name)) and known.__qualname__ != kind.__qualname__:
            raise ValueError(f"stored_as={name!r} is taken by the {self._noun} {known.__name__}; choose another name")
        if known is None or not known.__module__.startswith("streamseg."):
            self._classes[name] = kind
        else:
            raise ValueError(f"stored_as={name!r} names a built-in {self._noun}; choose another name")

    def name_of(self, kind: type[T]) -> str | None:
        """A subclass does not inherit it, since it would come back as its base."""
        return vars(kind).get("stored_as")

    def named(self, name: str) -> type[T]:
        if name not in self._classes:
            import_all(self._package)
        if name not in self._classes:
            raise UnknownKind(f"no {self._noun} class has stored_as={name!r:.80}")
        return self._classes[name]


class UnknownKind(LookupError):
    pass

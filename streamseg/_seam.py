"""The one way up through the layers.

Users call `show`, `replay` and `profile` on samples, batches and pipes, but the work needs every layer below
`_inspection`. Those methods find it here. Nothing is imported until it is asked for.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamseg._inspection.profile import Profile
    from streamseg._inspection.profiling import profile
    from streamseg._inspection.replaying import replay
    from streamseg._inspection.showing import show_pipe, show_steps

__all__ = ["Profile", "profile", "replay", "show_pipe", "show_steps"]
_MODULES = {"Profile": "profile", "profile": "profiling", "replay": "replaying"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(name)
        return getattr(import_module(f"streamseg._inspection.{_MODULES.get(name, 'showing')}"), name)

"""Checks for the packages of the `examples` extra."""

import importlib


def require(*modules: str) -> None:
    """Raises an ImportError that says how to install the first module that does not import."""
    for module in modules:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise ImportError(
                f"Loading this data needs {module}, which did not import ({error}). "
                "It comes with: pip install 'tfrs-logq[examples]'",
                name=module,
            ) from error

"""Apart from the package itself, whose names lead to every platform."""

__version__ = "0.2.0"

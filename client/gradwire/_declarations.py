"""Stored pickles name an optimizer's op, and an expression's spec, under this module."""

import sys

from gradwire._shared.declarations import op, spec

sys.modules.update({f"{__name__}.op": op, f"{__name__}.spec": spec})

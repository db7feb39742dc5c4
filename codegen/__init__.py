"""Makes the ops' protos, builders and reference from their declarations. `make protos` runs it."""

import sys
import types
from pathlib import Path

ROOT = Path(__file__).parent.parent

# The package's own __init__ imports what is about to be made.
if "gradwire" not in sys.modules:
    sys.modules["gradwire"] = types.ModuleType("gradwire")
    sys.modules["gradwire"].__path__ = [str(ROOT / "client" / "gradwire")]

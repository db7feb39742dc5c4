import os
import sys

from harness.emulator.installing import install

if __name__ == "__main__":
    install()
    from gradwire_server.cli import main

    try:
        main()
    except SystemExit as stop:
        # CuPy's destructors would call back into an interpreter that is half gone.
        sys.stdout.flush()
        os._exit(stop.code or 0)

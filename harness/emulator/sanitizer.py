"""Stands in for compute-sanitizer: takes its options, and runs a command's emulated devices under
AddressSanitizer with their threads in reverse order.
"""

import argparse
import os

if __name__ == "__main__":
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--quiet", action="store_true")
    parser.add_argument("--prefix")
    parser.add_argument("--tool", choices=["memcheck", "racecheck", "synccheck", "initcheck"])
    parser.add_argument("--target-processes", choices=["all"], required=True)
    parser.add_argument("--check-exit-code", choices=["yes", "no"])
    parser.add_argument("--show-backtrace", choices=["no", "host", "device", "yes"])
    parser.add_argument("--report-api-errors", choices=["all", "explicit", "no"])
    for name in ("--launch-timeout", "--error-exitcode", "--print-limit", "--padding"):
        parser.add_argument(name, type=int)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    command = parser.parse_args().command
    os.execvpe(command[0], command, os.environ | {"EMULATOR_SANITIZE": "1"})

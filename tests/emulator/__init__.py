"""A stand-in for a GPU. `python -m tests.emulator ARGS` is `gradwire ARGS` on that device."""

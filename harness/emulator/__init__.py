"""A stand-in for a GPU. `python -m harness.emulator ARGS` is `gradwire ARGS` on that device."""

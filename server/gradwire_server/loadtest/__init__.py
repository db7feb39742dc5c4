"""The load tester behind `gradwire load`."""

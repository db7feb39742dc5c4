"""The op that the fuse pass makes of a group of steps."""

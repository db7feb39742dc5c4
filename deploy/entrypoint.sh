#!/bin/sh
# Numba reads a cache only where it can also write, and the root file system may be read-only.
# With no writable /tmp either, the server compiles its kernels at each start.
if [ ! -d "$NUMBA_CACHE_DIR" ] && mkdir -p "$NUMBA_CACHE_DIR" 2>/dev/null; then
    cp -R /opt/gradwire/kernels/. "$NUMBA_CACHE_DIR"
fi
exec gradwire "$@"

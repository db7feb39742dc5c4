#!/bin/sh
# Numba reads a cache only where it can also write, and the root file system may be read-only.
# With no writable /tmp either, the server compiles its kernels at each start.
built="$(dirname "$(command -v gradwire)")/../kernels"
# The files' names hold a digest of their sources, so this changes when a kernel does.
edition=$(cd "$built" && find . -type f | sort | cksum)
if [ "$(cat "$NUMBA_CACHE_DIR/edition" 2>/dev/null)" != "$edition" ] \
    && mkdir -p "$NUMBA_CACHE_DIR" 2>/dev/null; then
    for folder in "$built"/*; do
        rm -rf "${NUMBA_CACHE_DIR:?}/${folder##*/}"
    done
    cp -R "$built/." "$NUMBA_CACHE_DIR" && echo "$edition" >"$NUMBA_CACHE_DIR/edition"
fi
exec gradwire "$@"

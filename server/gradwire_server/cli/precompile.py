import click

from gradwire_server.runtime.devices import loading_cupy


@click.command()
@click.argument("targets", nargs=-1)
def precompile(targets: tuple[str, ...]) -> None:
    """Compile every CUDA kernel into CUPY_CACHE_DIR. It needs no GPU.

    TARGETS are kinds of card, like sm_90. The default is all of them.
    """
    with loading_cupy():
        from gradwire_server.cuda import nvrtc
    from gradwire_server.runtime.precompile import precompile

    known, folder = nvrtc.every_target(), nvrtc.cache_folder()
    chosen = list(dict.fromkeys(target.lower() for target in targets)) or known
    if unknown := [target for target in chosen if target not in known]:
        raise click.UsageError(f"a target is {unknown[0]!r}, expected some of {', '.join(known)}")
    try:
        counts = precompile(chosen)
    except OSError as error:
        raise click.ClickException(
            f"cannot write to {folder} ({error.strerror}); CUPY_CACHE_DIR moves the cache"
        ) from None
    click.echo(
        f"Compiled {counts.compiled} binaries for {', '.join(chosen)} into {folder}, "
        f"which had {counts.already_cached} more already."
    )

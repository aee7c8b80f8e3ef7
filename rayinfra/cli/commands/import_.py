import click

from rayinfra.cli.options import Where, version_option, where_options_without_file
from rayinfra.cli.output import say


@click.command("import")
@click.argument("sources", nargs=-1, metavar="FILE... | --live [NAME]...", type=click.Path())
@click.option("--live", is_flag=True, help="Read the namespace's objects, or the named ones.")
@click.option("--stack", "name", metavar="NAME", help="The name to give the stack.")
@version_option
@where_options_without_file
def import_(
    where: Where,
    sources: tuple[str, ...],
    live: bool,
    name: str | None,
    kuberay_version: str | None,
) -> None:
    """Print a stack file for manifests, or for what runs in a namespace.

    FILE is YAML or JSON, a folder of such files, or - for standard input. With --live, clusters
    and services that nothing owns get adopt=True. A RayJob cannot be adopted and would run again,
    so it is imported only if you name it.
    """
    if live and kuberay_version:
        raise click.UsageError("--live finds KubeRay's version. Leave out --kuberay-version.")
    if live:
        imported = where.kuberay().import_live(sources, name)
    elif sources:
        imported = where.kuberay().import_files(sources, name, kuberay_version)
    else:
        raise click.UsageError("name a FILE, or - for standard input, or pass --live.")
    # As bytes: Python reads its source as UTF-8, whatever the terminal's encoding.
    click.echo(imported.text.encode(), nl=False)
    for note in imported.notes:
        say(f"Note: {note}", "yellow", err=True)

"""`tokenbook fetch`."""

from typing import Annotated

from typer import Argument, Exit, Option

from tokenbook.cli.output import say, show
from tokenbook.core.errors import TokenbookError, check_choice


def fetch(
    names: Annotated[
        list[str] | None, Argument(help="All that the course uses by default.")
    ] = None,
    only_list: Annotated[bool, Option("--list", help="Show the sizes, and fetch nothing.")] = False,
) -> None:
    """Download the course's models and corpora now, so that it runs with no network."""
    from tokenbook.course.downloads import DOWNLOADS
    from tokenbook.course.publishing.runtime import site_downloads

    downloads = DOWNLOADS | site_downloads()
    for name in names or ():
        check_choice("NAME", name, downloads)
    wanted = names or [name for name, item in downloads.items() if item.in_course]
    missing = {}
    for name in dict.fromkeys(wanted):
        item = downloads[name]
        if not item.is_here():
            missing[name] = item
        state = "missing" if name in missing else "here"
        show(f"{name:<12}{item.megabytes:>6,} MB  {state:<9}{item.source}")
    total = sum(item.megabytes for item in missing.values())
    if only_list:
        return show(f"About {total:,} MB to fetch.")
    failed = []
    for number, (name, item) in enumerate(missing.items(), start=1):
        say(f"[{number}/{len(missing)}] Fetching {name} ({total:,} MB to go)...")
        total -= item.megabytes
        try:
            item.fetch()
        except TokenbookError as error:  # the others may come from a source that does answer
            say(f"Error: {error}")
            failed.append(name)
    if failed:
        say(f"Still missing: {', '.join(failed)}. Run this again: what has arrived is kept.")
        raise Exit(1)
    show("All here." if names else "All here: the course now runs with no network.")

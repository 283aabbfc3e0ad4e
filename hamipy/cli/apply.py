from __future__ import annotations

import sys
from collections.abc import Sequence

import click

from hamipy.cli import _queues
from hamipy.queues import session, submit
from hamipy.queues.manifests import read_paths
from hamipy.queues.model import Job
from hamipy.queues.store import Store
from hamipy.queues.views.tables import printable

_SHOWN_NOTICES = 20


@click.command("apply")
@click.option(
    "-f", "--filename", "paths", multiple=True, required=True, help="A file, a folder, or -."
)
@_queues.namespace
@click.option("--wait", is_flag=True, help="Wait for the jobs; exit 1 unless all complete.")
@click.option("--dry-run", is_flag=True, help="Check everything, and change nothing.")
@click.option("--sim", is_flag=True, help="Use simulated cards.")
def command(
    paths: Sequence[str], namespace: str | None, wait: bool, dry_run: bool, sim: bool
) -> None:
    """Create queues, jobs and pods from Volcano's manifests: all of them, or none."""
    documents = read_paths(paths)
    applied = submit.apply(documents, namespace, simulated=sim, dry_run=dry_run)
    for kind, name, verb in applied.outcomes:
        click.echo(f"{kind.lower()}/{name} {verb}{' (dry run)' if dry_run else ''}")
    for notes in (list(dict.fromkeys(documents[0].notices)), applied.warnings):
        for note in notes[:_SHOWN_NOTICES]:
            click.echo(f"notice: {note}", err=True)
        if len(notes) > _SHOWN_NOTICES:
            click.echo(f"notice: and {len(notes) - _SHOWN_NOTICES} more", err=True)
    if wait and not dry_run and not _all_complete(applied.jobs):
        sys.exit(1)


def _all_complete(jobs: Sequence[Job]) -> bool:
    left = {job.uid: job for job in jobs}
    said: dict[str, str] = {}
    failed: list[str] = []

    def all_finished() -> bool:
        unfinished = {job.uid: job for job in store.unfinished()}
        for uid, was in list(left.items()):
            job, title = unfinished.get(uid) or store.job(uid), f"{was.kind.lower()}/{was.name}"
            if job and not job.finished:
                if job.wait.cause and said.get(uid) != job.wait.cause:
                    click.echo(printable(f"{title} is waiting: {job.wait.cause}"), err=True)
                said[uid] = job.wait.cause
                continue
            del left[uid]
            ending = f"{job.status.phase}: {job.status.message}" if job else "was deleted"
            click.echo(printable(f"{title} {ending}"))
            if not job or job.status.phase != "Completed":
                failed.append(uid)
        return not left

    with Store() as store:
        session.wait_until(store, all_finished)
    return not failed

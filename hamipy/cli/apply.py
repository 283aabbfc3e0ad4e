from __future__ import annotations

import re
import sys
from collections.abc import Sequence

import click

from hamipy.cli import _queues
from hamipy.queues import session, submit
from hamipy.queues.manifests import read_paths
from hamipy.queues.model import Job
from hamipy.queues.store import Store
from hamipy.views.text import printable

_SHOWN_NOTICES = 20


@click.command("apply")
@click.option(
    "-f",
    "--filename",
    "paths",
    multiple=True,
    required=True,
    help="A file, a folder, or - for stdin.",
)
@_queues.namespace
@click.option(
    "--wait",
    is_flag=True,
    help="Wait, and exit 1 unless every job completes and every Deployment runs all its replicas.",
)
@click.option("--dry-run", is_flag=True, help="Check everything, and change nothing.")
@click.option("--sim", is_flag=True, help="Use simulated cards.")
def command(
    paths: Sequence[str], namespace: str | None, wait: bool, dry_run: bool, sim: bool
) -> None:
    """Create queues, jobs, deployments and pods from Volcano's manifests: all of them, or none.

    A queue can be applied again with changes, and a Deployment with another number of replicas. A
    job that has changed, or that came from another user or folder, must be deleted first.
    """
    documents = read_paths(paths)
    applied = submit.apply(documents, namespace, simulated=sim, dry_run=dry_run)
    for kind, name, verb in applied.outcomes:
        click.echo(f"{kind.lower()}/{name} {verb}{' (dry run)' if dry_run else ''}")
    for notes in (documents[0].notices, applied.warnings):
        _show(list(dict.fromkeys(notes)))
    if wait and not dry_run and not _all_complete(applied.jobs):
        sys.exit(1)


def _show(notes: list[str]) -> None:
    """Past the first few, a notice is left out only if one about the same field has been shown."""
    subjects, left_out = set(), 0
    for count, note in enumerate(notes):
        subject = re.sub(r"\[\d+\]", "", note.split(": ", 2)[-1])
        if count >= _SHOWN_NOTICES and subject in subjects:
            left_out += 1
        else:
            click.echo(f"notice: {note}", err=True)
        subjects.add(subject)
    if left_out:
        click.echo(f"notice: and {left_out} more like these", err=True)


def _all_complete(jobs: Sequence[Job]) -> bool:
    left = {job.uid: job for job in jobs}
    said: dict[str, str] = {}
    failed: list[str] = []

    def all_finished() -> bool:
        unfinished = {job.uid: job for job in store.unfinished()}
        for uid, was in list(left.items()):
            job, title = unfinished.get(uid) or store.job(uid), f"{was.kind.lower()}/{was.name}"
            if job and job.is_available:
                click.echo(f"{title} is available")
                del left[uid]
                continue
            if job and not job.finished:
                why = job.why if job.kind == "Deployment" else job.wait.cause
                if why and said.get(uid) != why:
                    click.echo(printable(f"{title} is waiting: {why}"), err=True)
                    said[uid] = why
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

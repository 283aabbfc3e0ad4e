"""How a job's record changes: plans, exits, policies and phases. Nothing here touches the world."""

from __future__ import annotations

import signal
from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from hamipy.queues.model import HOLDING, LIVE, Event, Job, Spec, Wait, new_pods
from hamipy.queues.scheduler import Plan
from hamipy.queues.scheduler.gang import Gang

_ENDINGS = {
    "AbortJob": ("Aborting", "Aborted"),
    "TerminateJob": ("Terminating", "Terminated"),
    "CompleteJob": ("Completing", "Completed"),
}
_WARNINGS = ("BackOff", "Evict", "Failed", "Aborted", "Terminated")
EXPIRED = 256
"""Stands for the exit code of a pod that has outlived its `activeDeadlineSeconds`."""


class Lifecycle:
    """Changes to jobs at one moment, and the events that they raise."""

    def __init__(self, now: float) -> None:
        self.now = now
        self.events: list[Event] = []

    def follow(self, plan: Plan, jobs: Mapping[str, Job]) -> None:
        for uid, wait in plan.waits.items():
            job = jobs[uid]
            if wait.message and wait.cause != job.wait.cause:
                message = f"{wait.message} ({wait.cause})"
                self.event(job, "Unschedulable", message, ("PodGroup", job.group_name))
            job.wait = wait
        for uid, seat, beside in plan.bindings:
            pods, position = jobs[uid].pods, seat.position
            pods[position] = replace(
                pods[position], state="Bound", grants=seat.grants, slice=seat.slice, beside=beside
            )
        for uid in dict.fromkeys(binding.job for binding in plan.bindings):
            jobs[uid].status = replace(jobs[uid].status, bindings=jobs[uid].status.bindings + 1)
        for uid, positions, claimant in plan.evictions:
            other = jobs[claimant]
            if other.spec.queue == jobs[uid].spec.queue:
                self.evict(jobs[uid], positions, "preempt")
                self.event(jobs[uid], "Preempted", f"{other.name} has a higher priority")
            else:
                self.evict(jobs[uid], positions, "reclaim")
                message = f"Queue {other.spec.queue} takes back its share for {other.name}"
                self.event(jobs[uid], "Reclaimed", message)

    def started(self, job: Job, position: int) -> None:
        pod = replace(job.pods[position], state="Running", started=self.now)
        job.pods[position] = pod
        cards = ", ".join(f"{g.memory} MiB and {g.cores} cores of {g.uuid}" for g in pod.grants)
        self._pod_event(job, position, "Started", f"Started with {cards or 'no GPU'}")
        self.settle(job)

    def ended(self, job: Job, position: int, code: int | None) -> None:
        """All of a pod's processes have gone, so its share is released."""
        pod = job.pods[position]
        task = job.spec.tasks[pod.task]
        done = replace(pod, exit_code=code, finished=self.now)
        if pod.state == "Releasing" or code is None:
            is_over = job.status.ending or pod.replica >= task.replicas
            job.pods[position] = replace(done, state="Removed") if is_over else pod.anew()
        elif job.kind == "Deployment" or (0 < code < EXPIRED and pod.restarts < task.restarts):
            job.pods[position] = replace(pod, state="Bound", restarts=pod.restarts + 1)
            self._pod_event(job, position, "BackOff", f"Exit code {code}; restarting")
        elif code == 0:
            job.pods[position] = replace(done, state="Succeeded")
            if all(other.state == "Succeeded" for other in job.pods if other.task == pod.task):
                self._raise(job, position, "TaskCompleted")
        else:
            why = "DeadlineExceeded" if code == EXPIRED else f"Exit code {code}"
            code = 128 + signal.SIGTERM if code == EXPIRED else code
            job.pods[position] = replace(done, state="Failed", exit_code=code)
            self._pod_event(job, position, "Failed", why)
            job.status = replace(job.status, exit_code=job.status.exit_code or code)
            usable = Counter(other.task for other in job.pods if other.state != "Failed")
            for n in job.positions("Bound"):  # Those that depend on it give their room back.
                if not job.spec.may_start(job.pods[n].task, usable):
                    job.pods[n] = job.pods[n].anew()
            if not self._raise(job, position, "PodFailed", code) and pod.restarts:
                self._raise(job, position, "TaskFailed")
        self.settle(job)

    def evict(self, job: Job, positions: Iterable[int], why: str) -> None:
        evicted = list(positions)
        for position in evicted:
            self._pod_event(job, position, "Evict", f"Pod is evicted, because of {why}")
        self._recreate(job, evicted)
        for position in evicted:
            self._raise(job, position, "PodEvicted", costs_retry=why == "deletion")
        # A pod that is replaced beside running ones must not lose its room to a stranger.
        job.wait = replace(job.wait, nominated=why == "deletion" and bool(job.positions(*LIVE)))
        self.settle(job)

    def scale(self, job: Job, spec: Spec) -> None:
        """Give a Deployment another number of replicas. The last ones go first."""
        job.spec, wanted = spec, new_pods(spec)
        job.pods += wanted[len(job.pods) :]
        self._stop(job, range(len(wanted), len(job.pods)))
        for n in job.positions("Pending", "Removed"):
            job.pods[n] = wanted[n] if n < len(wanted) else replace(job.pods[n], state="Removed")
        job.wait = Wait(job.wait.enqueued and bool(wanted))
        self.event(job, "Scaled", f"Scaled to {len(wanted)} replicas")
        self.settle(job)

    def end(self, job: Job, through: str, final: str, reason: str, message: str) -> None:
        """Stop the workers, and take the phase `final` when they have gone."""
        if job.finished or job.status.ending:
            return
        job.status = replace(job.status, ending=final)
        self._enter(job, through, reason, message)
        self._stop(job, job.positions(*LIVE))
        self.settle(job)

    def delete(self, job: Job) -> None:
        job.status = replace(job.status, deleted=True)
        self.end(job, "Terminating", "Terminated", "Deleted", "the job was deleted")

    def lose(self, job: Job, error: str) -> None:
        """Its supervisor is gone, and with it the commands, which are never read from the store."""
        why = f"failed: {error}" if error else "was killed, or the machine restarted"
        message = f"its supervisor {why}; submit it again"
        self.end(job, "Terminating", "Failed", "SupervisorLost", message)

    def settle(self, job: Job) -> None:
        status = job.status
        if job.finished:
            return
        if status.ending or status.phase == "Restarting":
            if not job.positions(*HOLDING):
                (self._finish if status.ending else self._begin_again)(job)
            return
        outcome = _outcome(job)
        if outcome:
            self.end(job, "Completing", outcome, "", _tally(job))
            return
        begun = len(job.positions("Running", "Succeeded", "Failed"))
        phase = "Running" if begun >= job.spec.min_available else "Pending"
        if phase != status.phase:
            self._enter(job, phase)

    def _finish(self, job: Job) -> None:
        for position in job.positions("Pending"):
            job.pods[position] = replace(job.pods[position], state="Removed")
        status, job.wait = job.status, Wait(job.wait.enqueued)
        self._enter(job, status.ending, status.reason, status.message)
        self.event(job, status.ending, status.message)

    def _begin_again(self, job: Job) -> None:
        job.pods, job.wait = new_pods(job.spec), Wait()
        job.status = replace(job.status, exit_code=0)
        self._enter(job, "Pending")

    def _raise(
        self, job: Job, position: int, event: str, code: int = 0, costs_retry: bool = True
    ) -> bool:
        """Carry out the first policy that matches, the task's before the job's."""
        if job.status.ending or job.status.phase == "Restarting":
            return False
        for policy in (*job.spec.tasks[job.pods[position].task].policies, *job.spec.policies):
            if event in policy.events or "*" in policy.events or policy.exit_code == code != 0:
                why = f"{event} of {job.pod_name(position)}" + (f", exit code {code}" * bool(code))
                self.event(job, "ExecuteAction", f"{policy.action} after {why}")
                if policy.action in _ENDINGS:
                    self.end(job, *_ENDINGS[policy.action], event, why)
                else:
                    self._restart(job, position, policy.action, why, costs_retry)
                return True
        return False

    def _restart(self, job: Job, position: int, action: str, why: str, costs_retry: bool) -> None:
        job.status = replace(job.status, retries=job.status.retries + costs_retry)
        if job.status.retries >= job.spec.max_retry:
            self.end(job, "Restarting", "Failed", "MaxRetry", f"{why}, with no retry left")
        elif action == "RestartJob":
            self._enter(job, "Restarting", "", why)
            self._stop(job, job.positions(*LIVE))
        else:
            task = job.pods[position].task
            siblings = [n for n, pod in enumerate(job.pods) if pod.task == task]
            self._recreate(job, siblings if action == "RestartTask" else [position])
            job.wait = replace(job.wait, nominated=costs_retry)

    def _recreate(self, job: Job, positions: list[int]) -> None:
        self._stop(job, positions)
        for position in positions:
            if job.pods[position].state != "Releasing":
                job.pods[position] = job.pods[position].anew()

    def _stop(self, job: Job, positions: Iterable[int]) -> None:
        for position in positions:
            if job.pods[position].state in LIVE:
                job.pods[position] = replace(job.pods[position], state="Releasing")

    def _enter(self, job: Job, phase: str, reason: str = "", message: str = "") -> None:
        job.status = replace(
            job.status, phase=phase, since=self.now, reason=reason, message=message
        )

    def event(self, job: Job, reason: str, message: str, about: tuple[str, ...] = ()) -> None:
        type = "Warning" if reason in _WARNINGS else "Normal"
        kind, name = about or (job.kind, job.name)
        where = job.uid, job.namespace, kind, name
        self.events.append(Event(self.now, *where, type, reason, message))

    def _pod_event(self, job: Job, position: int, reason: str, message: str) -> None:
        self.event(job, reason, message, ("Pod", job.pod_name(position)))


def _outcome(job: Job) -> str:
    """The final phase that the job has earned without a policy, if any yet."""
    succeeded = len(job.positions("Succeeded"))
    if 0 < job.spec.min_success <= succeeded:
        return "Completed"
    if job.positions(*HOLDING) or job.kind == "Deployment":
        return ""
    gang = Gang(job)
    if any(gang.pending):
        # Too many have failed for the rest ever to make a gang.
        usable = [ready + len(rest) for ready, rest in zip(gang.ready, gang.pending, strict=True)]
        waiting = (n for n, rest in enumerate(gang.pending) if rest)
        is_open = any(job.spec.may_start(n, usable) for n in waiting)
        return "" if gang.suffices(usable) and is_open else "Failed"
    return "Completed" if gang.is_ready and not job.spec.min_success else "Failed"


def _tally(job: Job) -> str:
    return f"{len(job.positions('Succeeded'))} of {len(job.pods)} pods succeeded"

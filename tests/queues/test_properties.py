"""Random histories, checked after every pass by sums that share no code with the scheduler."""

import copy
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from hamipy.queues.model import HOLDING, LIVE, READY, Card
from hamipy.queues.scheduler import never_fits, schedule
from tests.queues.build import (
    CORES,
    MEMORY,
    NUMBER,
    World,
    claim,
    container,
    job,
    level,
    queue,
    using,
    vgpu,
)


def random_world(rng):
    sizes = [(rng.choice([8192, 16384]), 0, 0, 0, rng.choice([0, 0, 900])) for _ in range(4)]
    world = World(*sizes[: rng.randint(1, 4)], cpu=16)
    units = {NUMBER: len(world.node.cards), MEMORY: 800 * len(world.node.cards), "cpu": 1}
    for name in "abc":
        spec = {"guarantee": {}, "deserved": {}, "capability": {}}
        for resource in rng.sample(sorted(units), rng.randint(0, 2)):
            amounts = rng.randint(0, 3), rng.randint(3, 6), rng.randint(6, 12)
            for key, amount in zip(spec, amounts, strict=True):
                if key == "deserved" or rng.random() < 0.5:
                    spec[key][resource] = amount * units[resource]
        world.add(queue(name, priority=rng.randint(0, 1), reclaimable=rng.random() < 0.9, **spec))
    world.add(level("high", 1))
    world.add(claim("shared", memory="2Gi", cores=20))
    return world


def random_job(rng, name):
    limits = vgpu(rng.choice([500, 1000, 2000, 4000]), rng.choice([0, 0, 10, 30, 100]))
    limits |= {NUMBER: rng.choice([1, 1, 1, 2]), "cpu": rng.randint(0, 2)}
    pod = rng.choice([{}, {}, {"requests": limits}, using("shared")])
    replicas = rng.choice([1, 1, 2, 3, 5])
    action = rng.choice(["RestartJob", "RestartTask", "RestartPod"])
    if not pod and rng.random() < 0.3:
        pod = {"containers": [container("a", limits), container("b", vgpu(500, 10))]}
    pod = pod | {"annotations": {"volcano.sh/preemptable": "true"} if rng.random() < 0.5 else {}}
    return job(
        name,
        {"cpu": 1} if "resourceClaims" in pod else limits,
        replicas,
        pod=pod,
        queue=rng.choice("abc"),
        priorityClassName=rng.choice(["", "", "high"]),
        minAvailable=rng.randint(1, replicas),
        policies=[{"event": "PodEvicted", "action": action}] * rng.randint(0, 1),
    )


def charged(world, states):
    totals = {name: Counter() for name in world.queues}
    for one in world.jobs.values():
        for position in one.positions(*states):
            totals[one.spec.queue].update(dict(one.demand(position).charge))
    return totals


def check_cards(world):
    pods = [pod for one in world.jobs.values() for pod in one.pods if pod.state in HOLDING]
    slices = {(pod.slice, pod.grants) for pod in pods}
    assert len(slices) == len({pod.slice for pod in pods})
    for card in world.node.cards:
        grants = [grant for _, own in slices for grant in own if grant.uuid == card.uuid]
        assert len(grants) <= 10
        assert sum(grant.memory for grant in grants) + card.foreign_memory <= card.memory
        assert sum(grant.cores for grant in grants) <= 100
        assert len(grants) <= 1 or all(grant.cores < 100 for grant in grants)


def check_queues(world):
    held, cards = charged(world, HOLDING), world.node.cards
    totals = {NUMBER: 10 * len(cards), CORES: 100 * len(cards), "cpu": world.node.cpu}
    totals[MEMORY] = sum(card.memory for card in cards)
    for resource, total in totals.items():
        for name, one in world.queues.items():
            assert held[name][resource] <= one.capability.get(resource, total)
        promised = (
            max(held[n][resource], q.guarantee.get(resource, 0)) for n, q in world.queues.items()
        )
        assert sum(promised) <= total


def checked_step(world):
    before = charged(world, LIVE)
    plan = world.step()
    check_cards(world)
    check_queues(world)
    for one in world.jobs.values():
        assert not one.positions(*LIVE) or len(one.positions(*READY)) >= one.spec.min_available
        assert one.status.retries == 0
    after = charged(world, LIVE)
    pairs = [(world[one.job].spec, world[one.claimant].spec) for one in plan.evictions]
    preempted = [(victim, other) for victim, other in pairs if victim.queue == other.queue]
    assert all(v.priority < other.priority and v.tasks[0].yields for v, other in preempted)
    for name in {v.queue for v, _ in pairs} - {v.queue for v, _ in preempted}:
        assert world.queues[name].reclaimable
        for resource, amount in world.queues[name].guarantee.items():
            assert after[name][resource] >= min(amount, before[name][resource])
        for resource, amount in world.queues[name].deserved.items():
            assert before[name][resource] < amount or after[name][resource] >= amount
    return plan


def play(seed):
    rng = random.Random(seed)
    world, evictions = random_world(rng), 0
    for turn in range(60):
        if rng.random() < 0.5:
            world.add(random_job(rng, f"j{turn}"))
        for one in world.jobs.values():
            for position in one.positions("Running", "Releasing"):
                if rng.random() < (0.5 if one.pods[position].state == "Releasing" else 0.04):
                    world.life.ended(one, position, 0)
        evictions += len(checked_step(world).evictions)
    return world, evictions


@pytest.mark.parametrize("batch", range(4))
@pytest.mark.parametrize(("first", "size", "floor"), [(0, 15, 5), (150, 8, 0)])
def test_no_cap_gang_or_guarantee_is_ever_broken_and_all_that_fits_gets_done(
    batch, first, size, floor
):
    evictions = 0
    for seed in range(first + size * batch, first + size * (batch + 1)):
        world, count = play(seed)
        evictions += count
        world.node = replace(world.node, cards=tuple(map(Card.emptied, world.node.cards)))
        while running := world.settle().running():
            world.exit(next(iter(running)))
        waiting = [one for one in world.jobs.values() if not one.finished]
        assert all(never_fits(world.node, world.queues, one) for one in waiting), seed
    assert evictions > floor


def test_a_pass_changes_nothing_and_repeats_itself():
    world, _ = play(1)
    world.add(*(random_job(random.Random(n), f"more{n}") for n in range(10)))
    jobs = [one for one in world.jobs.values() if not one.finished]
    before = copy.deepcopy(jobs)
    plan = schedule(world.node, world.queues, jobs)
    assert plan.waits
    assert jobs == before
    assert schedule(world.node, world.queues, reversed(jobs)) == plan

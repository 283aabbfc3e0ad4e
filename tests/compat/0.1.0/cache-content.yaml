read_cache:
  blocked: false
  cards:
  - active_at: 1123.277510799
    busy_seconds: 0.099218045
    by_kind: {allocations: 0, context: 0, graphs: 0, pools: 0, unannounced: 0}
    cores: 30
    cores_ceiling: 0
    cores_lent: 0
    denied: false
    estimated: false
    grace: 0
    index: 0
    limit: 2097152000
    limit_ceiling: 0
    peak: 1686110208
    queries: 1
    refusals: 1
    throttled_at: 1123.276762619
    throttled_seconds: 0.097595939
    used: 0
    utilization: 0
    uuid: GPU-50259ac9-b0df-5482-85b3-28563e6ce110
    wanted: 2726297600
  - active_at: 0.0
    busy_seconds: 0.0
    by_kind: {allocations: 0, context: 0, graphs: 0, pools: 0, unannounced: 0}
    cores: 60
    cores_ceiling: 0
    cores_lent: 0
    denied: false
    estimated: false
    grace: 0
    index: 1
    limit: 2621440000
    limit_ceiling: 0
    peak: 268435456
    queries: 0
    refusals: 0
    throttled_at: 0.0
    throttled_seconds: 0.0
    used: 0
    utilization: 0
    uuid: GPU-51c2fe66-137c-b71f-e850-8bf3a10944ac
    wanted: 0
  - active_at: 0.0
    busy_seconds: 0.0
    by_kind: {allocations: 0, context: 0, graphs: 0, pools: 0, unannounced: 0}
    cores: 0
    cores_ceiling: 0
    cores_lent: 0
    denied: true
    estimated: false
    grace: 0
    index: 2
    limit: 0
    limit_ceiling: 0
    peak: 0
    queries: 0
    refusals: 1
    throttled_at: 0.0
    throttled_seconds: 0.0
    used: 0
    utilization: 0
    uuid: GPU-525fd48f-7619-8e48-4bed-621c04a61bd6
    wanted: 0
  failures:
  - by_kind: {allocations: 1048576000, context: 536870912, graphs: 0, pools: 67108864, unannounced: 0}
    call: cuMemAlloc
    card: 0
    cause: slice
    cost: 1073741824
    holders:
    - {bytes: 1317011456, name: worker, pid: 25226}
    - {bytes: 335544320, name: worker, pid: 25228}
    limit: 2097152000
    name: worker
    number: 1
    pid: 25228
    request: 1073741824
    time: 1798353196.1452107
    used: 1652555776
  - by_kind: {allocations: 0, context: 268435456, graphs: 0, pools: 0, unannounced: 0}
    call: cuMemAlloc
    card: 1
    cause: card
    cost: 2147483648
    holders:
    - {bytes: 268435456, name: worker, pid: 25230}
    limit: 3145728000
    name: worker
    number: 2
    pid: 25230
    request: 2147483648
    time: 1798353196.1468017
    used: 268435456
  - by_kind: {allocations: 0, context: 0, graphs: 0, pools: 0, unannounced: 0}
    call: cuDevicePrimaryCtxRetain
    card: 2
    cause: denied
    cost: 4096
    holders: []
    limit: 0
    name: worker
    number: 3
    pid: 25230
    request: 4096
    time: 1798353196.1469316
    used: 0
  format: hamipy
  last_kernel_time: 1798353196
  policy: force
  priority: 0
  processes: []
  recent_kernel: 2
  switch_on: true
  utilization_switch: 1
why:
- by_kind: {allocations: 0, context: 0, graphs: 0, pools: 0, unannounced: 0}
  call: cuDevicePrimaryCtxRetain
  card: 2
  cause: denied
  cost: 4096
  holders: []
  limit: 0
  name: worker
  number: 3
  pid: 25230
  reason: denied
  request: 4096
  time: 1798353196.1469316
  used: 0
- by_kind: {allocations: 0, context: 268435456, graphs: 0, pools: 0, unannounced: 0}
  call: cuMemAlloc
  card: 1
  cause: card
  cost: 2147483648
  holders:
  - {bytes: 268435456, name: worker, pid: 25230}
  limit: 3145728000
  name: worker
  number: 2
  pid: 25230
  reason: card
  request: 2147483648
  time: 1798353196.1468017
  used: 268435456
- by_kind: {allocations: 1048576000, context: 536870912, graphs: 0, pools: 67108864, unannounced: 0}
  call: cuMemAlloc
  card: 0
  cause: slice
  cost: 1073741824
  holders:
  - {bytes: 1317011456, name: worker, pid: 25226}
  - {bytes: 335544320, name: worker, pid: 25228}
  limit: 2097152000
  name: worker
  number: 1
  pid: 25228
  reason: slice
  request: 1073741824
  time: 1798353196.1452107
  used: 1652555776

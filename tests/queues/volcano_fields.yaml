# The field names of Volcano 1.15's Job and Queue, down to the pod template. test_table.py checks
# this list against the CRDs wherever they are at hand.
Job:
  spec:
    maxRetry:
    minAvailable:
    minSuccess:
    networkTopology:
    plugins:
    policies: &policy {action, event, events, exitCode, timeout}
    priorityClassName:
    queue:
    runningEstimate:
    schedulerName:
    tasks:
      dependsOn: {iteration, name}
      maxRetry:
      minAvailable:
      name:
      partitionPolicy:
      policies: *policy
      replicas:
      template:
      topologyPolicy:
    ttlSecondsAfterFinished:
    volumes:
Queue:
  spec:
    {affinity, capability, dequeueStrategy, deserved, extendClusters, guarantee: {resource}, parent,
     priority, reclaimable, type, weight}
  status: {allocated, completed, inqueue, pending, reservation, running, state, unknown}

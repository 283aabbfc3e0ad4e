# The queue has room for two of a Deployment's three replicas. Change `replicas` and apply it again.
#   hamipy apply --sim -f examples/queues/7-deployment.yaml
#   hamipy get deployment,pod
#   hamipy delete -f examples/queues/7-deployment.yaml
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: serving}
spec:
  capability: {volcano.sh/vgpu-memory: 2000}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: server}
spec:
  replicas: 3
  selector: {matchLabels: {app: server}}
  template:
    metadata:
      labels: {app: server}
      annotations: {scheduling.volcano.sh/queue-name: serving}
    spec:
      schedulerName: volcano
      containers:
        - name: main
          command: [sleep, "3600"]
          resources:
            limits: {volcano.sh/vgpu-number: 1, volcano.sh/vgpu-memory: 1000}

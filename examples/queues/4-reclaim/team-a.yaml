# Each `apply` makes one more job of one card.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  generateName: team-a-
  labels:
    team: a
spec:
  schedulerName: volcano
  queue: team-a
  minAvailable: 1
  tasks:
    - name: worker
      replicas: 1
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: main
              command: [sleep, "3600"]
              resources:
                limits:
                  nvidia.com/gpu: 1

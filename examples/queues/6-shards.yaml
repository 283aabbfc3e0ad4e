# Thirty shards, of which three fit a card of 8192 MiB at a time.
#
#   HAMIPY_SIM_CARDS=8192 hamipy apply --sim --wait -f 6-shards.yaml
#   hamipy logs job/shards
#   hamipy delete --all
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: shards
spec:
  schedulerName: volcano
  minAvailable: 3
  plugins:
    env: []
  tasks:
    - name: worker
      replicas: 30
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: main
              command: [sh, -c, "echo shard $VC_TASK_INDEX; sleep 0.2"]
              resources:
                limits:
                  volcano.sh/vgpu-number: 1
                  volcano.sh/vgpu-memory: 2500

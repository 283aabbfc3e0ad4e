# Two teams on eight cards: each deserves four, and may borrow the rest.
#
#   HAMIPY_SIM_CARDS=8192,8192,8192,8192,8192,8192,8192,8192 hamipy apply --sim -f queues.yaml
#   for n in 1 2 3 4 5 6 7 8; do hamipy apply --sim -f team-a.yaml; done
#   for n in 1 2 3 4; do hamipy apply --sim -f team-b.yaml; done
#   hamipy get queue,events
#   hamipy delete --all
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: team-a
spec:
  reclaimable: true
  deserved:
    nvidia.com/gpu: 4
  capability:
    nvidia.com/gpu: 8
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: team-b
spec:
  reclaimable: true
  deserved:
    nvidia.com/gpu: 4
  capability:
    nvidia.com/gpu: 8

# One pod with 2000 MiB and 30% of a card.
#
#   HAMIPY_SIM_CARDS=8192 hamipy apply --sim -f 1-pod.yaml
#   hamipy get node
#   hamipy logs gpu-pod
#   hamipy exec gpu-pod -- hamipy probe
#   hamipy delete --all
apiVersion: v1
kind: Pod
metadata:
  name: gpu-pod
spec:
  schedulerName: volcano
  containers:
    - name: main
      command: [sh, -c, "env | grep ^CUDA_DEVICE_ | sort; exec sleep 3600"]
      resources:
        limits:
          volcano.sh/vgpu-number: 1
          volcano.sh/vgpu-memory: 2000
          volcano.sh/vgpu-cores: 30

# Two PyTorch workers find each other through the pytorch plugin. With torchrun on PATH:
#   cd examples/queues/8-pytorch
#   hamipy apply --sim --wait -f job.yaml
#   hamipy logs job/reduce
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: reduce}
spec:
  plugins: {pytorch: []}
  tasks:
    - name: master
      replicas: 1
      template: &template
        spec:
          restartPolicy: Never
          containers:
            - name: main
              command: [torchrun]
              args:
                - --nnodes=$(WORLD_SIZE)
                - --node-rank=$(RANK)
                - --master-addr=$(MASTER_ADDR)
                - --master-port=$(MASTER_PORT)
                - reduce.py
    - {name: worker, replicas: 1, template: *template}

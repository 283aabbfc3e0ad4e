# For self-hosted runners that share one GPU, with hamipy and pytest installed.
name: GPU tests
on: push

permissions:
  contents: read

jobs:
  test:
    runs-on: [self-hosted, linux]
    timeout-minutes: 30
    env:
      SLICE: --memory 2000m --cores 30
    steps:
      - uses: actions/checkout@v4
      - name: Prove that slices hold on this runner
        run: hamipy probe --quick $SLICE
      - name: Run a job in a slice
        run: hamipy run $SLICE --report -- python examples/fill_memory.py --mib 1200
      - name: Run a container in a slice
        run: >
          hamipy run $SLICE --report --
          docker run --rm --gpus all nvidia/cuda:12.6.3-base-ubuntu24.04 nvidia-smi
      - name: Run tests with memory budgets, and list those that used the most
        run: pytest examples/ci --hamipy-top 5
      - name: Explain any out-of-memory error
        if: failure()
        run: hamipy why

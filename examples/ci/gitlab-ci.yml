# For shell-executor runners that share one GPU, with hamipy and pytest installed.
gpu-tests:
  tags: [gpu]
  timeout: 30m
  variables:
    SLICE: --memory 2000m --cores 30
  script:
    - hamipy probe --quick $SLICE --junit probe.xml
    - hamipy run $SLICE --report -- python examples/fill_memory.py --mib 1200
    # Assigned first, so that a mistake stops the job and does not start an unlimited container.
    - limits=$(hamipy docker-args $SLICE)
    - docker run --rm --gpus all $limits nvidia/cuda:12.6.3-base-ubuntu24.04 nvidia-smi
    - pytest examples/ci --hamipy-top 5 --junitxml tests.xml
  after_script:
    - if [ "$CI_JOB_STATUS" = failed ]; then hamipy why; fi
  artifacts:
    when: always
    reports:
      junit: [probe.xml, tests.xml]

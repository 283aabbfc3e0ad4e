import os

# These test what `make dist` has left in dist/, so .ci/portability asks for them after it.
collect_ignore_glob = [] if os.environ.get("TEST_DIST") else ["test_*.py"]

"""`make test-gpu`: what only a real card can show. See docs/hardware.md."""

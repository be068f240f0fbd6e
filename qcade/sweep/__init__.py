"""Many runs from one command: planned together, then trained in local processes or on Ray."""

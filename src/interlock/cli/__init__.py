"""The command line: it translates, calls the gate and renders the answer."""

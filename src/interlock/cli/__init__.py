"""The command line: it translates, calls the gate and renders the answer."""


def main() -> None:
    from interlock.cli.app import app

    app(prog_name="interlock")

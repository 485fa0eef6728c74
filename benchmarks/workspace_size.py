"""Whether the cost of `interlock run` depends on the size of the repository."""

from functools import partial

from timing import alternate, make_repository, milliseconds, scratch, verdict

SIZES = (100, 100_000)
# The first names its file. The second does not, so the judge must ask git about it.
SCRIPTS = ("echo 'X = {0}' >> pkg0/mod0/file{0}.py", "sed -i s/VALUE/OTHER/ pkg0/mod0/file{0}.p?")


def main():
    with scratch() as (folder, env):
        for size in SIZES:
            make_repository(folder / str(size), env, size)

        def change(script, size, number):
            return milliseconds(["interlock", "run", "-c", script.format(number)], folder / str(size), env)

        for script in SCRIPTS:
            print(f"Changing one file: interlock run -c {script.format('N')!r}")
            small, large = alternate(
                {f"{size:,} files": partial(change, script, size) for size in SIZES}, 40
            ).values()
            verdict("large against small", large / small, "at most 1.5x", large <= 1.5 * small)


if __name__ == "__main__":
    main()

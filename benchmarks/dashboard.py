"""The first view of each page of the dashboard, with a million records, through HTTP and in Chromium.

Takes the number of records and of rounds. The home is kept under BENCH_FOLDER for as long as its questions
are open. Needs `chromium` on the PATH, and playwright.
"""

import os
import shutil
import sys
import time
from functools import partial
from pathlib import Path

import httpx2
from costs import serving
from dashboard_home import RARE_AGENT, RARE_PATH, RARE_TASK, RARE_WORD, build
from playwright.sync_api import sync_playwright
from timing import BIN, alternate, verdict

from interlock.gate.activity.index import Index
from interlock.gate.home import Home
from interlock.gate.identity import agents
from interlock.gate.place import Place

TARGET_MS = 200
_KEPT_SECONDS = 20 * 3600


def prepared(records):
    """The place, the environment, the held stage's id and a token."""
    folder = Path(os.environ["BENCH_FOLDER"], f"dashboard-{records}")
    env = {
        "HOME": str(folder / "home"),
        "INTERLOCK_HOME": str(folder / "state"),
        "INTERLOCK_NO_DAEMON": "1",
        "PATH": f"{BIN}:{os.environ['PATH']}",
    }
    done = folder / "done"
    if not done.exists() or time.time() - done.stat().st_mtime > _KEPT_SECONDS:
        shutil.rmtree(folder, ignore_errors=True)
        for name in ("home", "shop"):
            (folder / name).mkdir(parents=True)
        place = Place.of(str(folder / "shop"), env)
        stage = build(place, env, records=records, questions=1000, files=20_000)
        token = agents.add(Home.of(place), place, "reviewer", "admin")
        started = time.process_time()
        Index(Home.of(place)).catch_up()
        rate = records / (time.process_time() - started)
        print(f"  The index, from nothing: {rate:,.0f} records a CPU-second")
        done.write_text(f"{stage} {token}")
    return Place.of(str(folder / "shop"), env), env, *done.read_text().split()


def views(stage):
    """By name: the page's address, what shows that it is there, and the requests that it needs."""
    searches = {
        "activity": "",
        "activity, a rare agent": f"agent={RARE_AGENT}",
        "activity, a rare task": f"task={RARE_TASK[:12]}",
        "activity, a rare path": f"path={RARE_PATH}",
        "activity, a rare word": f"words={RARE_WORD}",
        "activity, common filters": "agent=codex&verdict=deny&words=curl",
    }
    rest = ["/v1/tasks", "/v1/ledger/verification", "/v1/halt"]
    return {
        "inbox, 1,000 items": ("inbox", ".queue-rows a", ["/v1/inbox?limit=20"]),
        "inbox, a stage of 20,000 files": (
            f"inbox/{stage}",
            ".files .diff",
            [f"/v1/inbox/{stage}", f"/v1/inbox/{stage}/tree", f"/v1/inbox/{stage}/tree?flat=true"],
        ),
        **{
            name: (f"activity?{query}", ".timeline a", [f"/v1/activity?{query}"])
            for name, query in searches.items()
        },
        **{
            f"overview, a {over}": (
                f"overview?range={over}",
                ".columns",
                [f"/v1/overview?range={over}", *rest],
            )
            for over in ("day", "quarter")
        },
    }


def through_http(client, paths):
    started = time.perf_counter()
    for path in paths:
        answer = client.get(path).raise_for_status().json()
        if "entries" in answer:
            assert answer["entries"] and not (answer.get("index") or {}).get("behind"), path
    return (time.perf_counter() - started) * 1000


_PAINTED = """([selector, address]) => new Promise((done, fail) => {
    setTimeout(() => fail(new Error(`${selector} did not appear`)), 30_000);
    const start = address ? performance.now() : 0;
    if (address) location.hash = address;
    const painted = () => requestAnimationFrame(() => setTimeout(() => done(performance.now() - start)));
    const look = () => document.querySelector(selector) ? painted() : setTimeout(look, 2);
    look();
})"""


def loaded(page, origin, address, selector):
    """From the start of a whole page load until the data have been painted."""
    page.goto("about:blank")
    page.goto(f"{origin}/#/{address}", wait_until="commit")
    return page.evaluate(_PAINTED, [selector, None])


def floor(page, icon):
    """As `loaded`, for a file that has no style, script or data."""
    page.goto("about:blank")
    page.goto(icon, wait_until="commit")
    return page.evaluate(_PAINTED, ["svg", None])


def opened(page, origin, address, selector):
    """From a click in a dashboard that has just been loaded and has not shown this page yet."""
    loaded(page, origin, "keys", ".pulse.good")
    page.wait_for_timeout(200)
    return page.evaluate(_PAINTED, [selector, f"#/{address}"])


def report(medians):
    slowest = max(medians, key=medians.get)
    ratio = medians[slowest] / TARGET_MS
    verdict(f"the slowest ({slowest}) against {TARGET_MS} ms", ratio, "under 1x", ratio < 1)


def main(records=1_000_000, rounds=15):
    place, env, stage, token = prepared(records)
    pages = views(stage)
    with serving(place, env) as origin, httpx2.Client(base_url=origin, trust_env=False, timeout=60) as client:
        client.headers["Authorization"] = f"Bearer {token}"
        print("Through HTTP, the very first time")
        for name, (_, _, paths) in pages.items():
            print(f"  {name:44} {through_http(client, paths):15.1f} ms")
        while (verification := client.get("/v1/ledger/verification").json())["running"]:
            time.sleep(0.2)
        assert verification["state"] == "verified", verification
        print(f"Through HTTP, with {verification['records']:,} records")
        timed = {name: lambda _, view=view: through_http(client, view[2]) for name, view in pages.items()}
        report(alternate(timed, rounds, warm_up=0))
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(f"{origin}/#signin={token}")
            page.wait_for_selector("nav")
            icon = origin + page.get_attribute("link[rel=icon]", "href")
            for title, how in ("from another page", opened), ("loading the whole dashboard", loaded):
                print(f"In Chromium, {title}")
                shows = {name: partial(how, page, origin, *view[:2]) for name, view in pages.items()}
                if how is loaded:
                    shows["floor: the icon alone"] = partial(floor, page, icon)
                report(
                    alternate({name: lambda _, show=show: show() for name, show in shows.items()}, rounds, 1)
                )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

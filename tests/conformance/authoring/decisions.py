"""Each verdict is worked out from docs/policy.md."""

import json

from conformance.authoring.by_hand import refused, valid

HOME, WORKSPACE = "/srv/demo/home", "/srv/demo/app"
NONE = 'extends = "none"\n'


def rule(id, verdict, more="", **keys):
    keys = {"id": id, "verdict": verdict, **keys}
    return "[[rule]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()) + more


def run(text):
    return {"kind": "process.exec", "argv": text.split()}


def file(verb, path, *traits):
    effect = {"kind": f"file.{verb}", "path": path if path.startswith("/") else f"{WORKSPACE}/{path}"}
    return effect | ({"traits": list(traits)} if traits else {})


def step(*effects, **keys):
    return {
        "action": {"agent": "coder", "workspace": WORKSPACE, "cwd": WORKSPACE} | keys,
        "effects": list(effects),
    }


def call(tool, args=None, **keys):
    return step({"kind": "tool.call", "tool": tool}, tool=tool, args=args or {}, **keys)


def case(name, policy, given, outcome, base=NONE, **more):
    verdict, *rules = outcome.split()
    return valid(name, {"home": HOME, "policy": base + policy, **given, **more}, verdict=verdict, rules=rules)


ALL = rule("all", "allow", effect="*")
PUSH, ASK, DENY = (
    step(run("git push")),
    rule("push", "ask", command="git push"),
    rule("git", "deny", command="git"),
)


def vectors():
    yield from _weighing()
    yield from _matchers()
    yield from _context()
    yield from _mistakes()


def _weighing():
    yield case("no effects", "", step(), "allow")
    yield case("no rule matches", "", PUSH, "deny unmatched")
    yield case("an allow", ALL, PUSH, "allow all")
    yield case("ask beats allow", ALL + ASK, PUSH, "ask push")
    yield case("deny beats ask", ASK + DENY, PUSH, "deny git")
    yield case("order is irrelevant", DENY + ASK + ALL, PUSH, "deny git")
    yield case("rules are sorted by id", ASK + rule("any", "ask", command="*"), PUSH, "ask any push")
    yield case("the strictest effect counts", ASK, step(run("git push"), run("ls")), "deny unmatched")
    yield case(
        "a shadow rule changes nothing",
        ALL + rule("s", "deny", command="git", shadow=True),
        PUSH,
        "allow all",
    )
    lift = ASK + rule("mine", "allow", command="git push fork", overrides="push")
    yield case("an override lifts a rule", lift, step(run("git push fork")), "allow mine")
    yield case("only for its own effects", lift, step(run("git push fork"), run("git push up")), "ask push")
    many = ALL + rule("many", "ask", effect="file.delete", more_than=2)
    yield case("more_than, at the limit", many, step(*(file("delete", n) for n in "ab")), "allow all")
    yield case("more_than, past it", many, step(*(file("delete", n) for n in "abc")), "ask many")
    yield case("default: an unmatched effect asks", "", call("refund"), "ask unmatched", base="")
    yield case(
        "default: tampering is denied", "", step({"kind": "guard.tamper"}), "deny guard-tampering", base=""
    )
    yield case(
        "strict: a read is denied", "", step(file("read", "a")), "deny unmatched", base='extends = "strict"\n'
    )


def _matchers():
    def pair(name, keys, hit, miss):
        policy = ALL + rule("it", "deny", **keys)
        yield case(f"{name}: a match", policy, hit, "deny it")
        yield case(f"{name}: a near miss", policy, miss, "allow all")

    def paths(pattern, hit, miss):
        return pair(f"path {pattern}", {"path": pattern}, step(file("read", hit)), step(file("read", miss)))

    def connect(host):
        return step({"kind": "net.connect", "host": host})

    yield from pair("command", {"command": "git push"}, step(run("git push up")), step(run("echo git push")))
    yield from pair("words by position", {"command": "rm -r"}, step(run("rm -r a")), step(run("rm a -r")))
    yield from pair("an exclusion", {"command": ["!grep", "*"]}, step(run("sed p")), step(run("grep a")))
    yield from paths("*.pem", "a/b/key.pem", "key.PEM")
    yield from paths("src/*.py", "src/a.py", "src/deep/a.py")
    yield from paths("docs/**/*.md", "docs/a/b/c.md", "lib/docs/c.md")
    yield from paths("./data", "data/a/b", "database")
    yield from paths("=data", "data", "data/a")
    yield from paths("~/.ssh", f"{HOME}/.ssh/id", ".ssh/id")
    yield from pair(
        "host", {"host": "*.Example.com"}, connect("api.example.com"), connect("example.com.test")
    )
    yield from pair("agent", {"agent": "bot-?"}, call("t", agent="bot-1"), call("t", agent="bot-12"))
    yield from pair("server", {"server": "mail"}, call("t", server="mail"), call("t"))
    traits = {"effect": "file.*", "when": "lost", "unless": "named"}
    yield from pair(
        "traits", traits, step(file("delete", "a", "lost")), step(file("delete", "a", "lost", "named"))
    )
    make = rule("make", "allow", command="make")
    yield case("an allow takes a system's program", make, step(run("/usr/bin/make")), "allow make")
    yield case("an allow takes no local namesake", make, step(run("./make")), "deny unmatched")
    yield case("a deny takes any namesake", ALL + DENY, step(run("./tools/git")), "deny git")
    unknown = step(run("git \ufffc"))
    yield case(
        "an unknown word makes a deny ask", ALL + rule("no", "deny", command="git push"), unknown, "ask no"
    )
    yield case(
        "an unknown word gets no allow", rule("log", "allow", command="git log"), unknown, "deny unmatched"
    )
    small = rule("small", "allow", "args.cents = { min = 1, max = 50 }\n", tool="refund")
    yield case("args: the end of a range", small, call("refund", {"cents": 50}), "allow small")
    for name, args in {
        "past it": {"cents": 51},
        "missing": {},
        "text": {"cents": "5"},
        "true": {"cents": True},
    }.items():
        yield case(f"args: {name}", small, call("refund", args), "deny unmatched")
    large = ALL + rule("large", "deny", "args.cents = { min = 51 }\n", tool="refund")
    yield case("args: a wrong type makes a deny ask", large, call("refund", {"cents": "99"}), "ask large")
    mail = rule("ours", "allow", "args.\"to.name\" = { pattern = '[a-z]+' }\n", tool="mail")
    yield case("args: a nested pattern", mail, call("mail", {"to": {"name": "ann"}}), "allow ours")
    yield case(
        "args: a pattern matches whole", mail, call("mail", {"to": {"name": "ann\n"}}), "deny unmatched"
    )


def _context():
    lifts = rule("free", "allow", command="git", overrides="push")
    yield case("an untrusted allow is ignored", "", PUSH, "deny unmatched", project=ALL)
    yield case("a trusted allow applies", "", PUSH, "allow all", project=ALL, trusted=True)
    yield case("an untrusted deny applies", ALL, PUSH, "deny git", project=DENY)
    yield case("an untrusted ask opens nothing", "", PUSH, "deny unmatched", project=ASK)
    yield case("an untrusted override is ignored", ASK, PUSH, "ask push", project=lifts)
    yield case("a trusted override applies", ASK, PUSH, "allow free", project=lifts, trusted=True)
    yield case("a project's id replaces no rule", ASK, PUSH, "ask project:push push", project=ASK)
    git, in_task = {"commands": ["git"]}, step(run("git push"), task="t")
    yield case("a task covers an effect", "", in_task, "allow task", tasks=[git])
    yield case("an ask beats a task", ASK, in_task, "ask push", tasks=[git])
    yield case(
        "each ancestor must cover it", "", in_task, "deny unmatched", tasks=[git, {"commands": ["ls"]}]
    )
    then = ALL + rule("then", "ask", 'after = { command = "npm update" }\n', command="git push")
    yield case("history: after the other effect", then, PUSH, "ask then", earlier=[step(run("npm update"))])
    yield case("history: after something else", then, PUSH, "allow all", earlier=[step(run("npm test"))])
    yield case("history: in the same action", then, step(run("npm update"), run("git push")), "ask then")


def _mistakes():
    def lifting(id, other):
        return rule(id, "allow", command="git", overrides=other)

    for name, policy, because in [
        ("not TOML", "[[rule", "not valid TOML"),
        ("an unknown key", rule("a", "deny", comand="git"), "unknown key"),
        ("an unknown verdict", rule("a", "permit", command="git"), "unknown verdict"),
        ("an unknown kind", rule("a", "deny", effect="file.erase"), "unknown effect kind"),
        ("an unknown trait", rule("a", "deny", when="shiny"), "unknown trait"),
        ("no matcher", rule("a", "allow"), "no matcher"),
        ("an id twice", ASK + ASK, "two rules"),
        ("a reserved id", rule("halted", "deny", command="git"), "cannot be a rule's id"),
        (
            "an override of a locked rule",
            rule("a", "ask", command="git", locked=True) + lifting("b", "a"),
            "locked",
        ),
        ("an override of no rule", lifting("a", "b"), "unknown rule"),
        ("overrides in a circle", lifting("a", "b") + lifting("b", "a"), "circle"),
        ("an allow for an end user", rule("a", "allow", user="ann"), "only tighten"),
        ("an example that fails", rule("a", "deny", 'match = [{ tool = "y" }]\n', tool="x"), "example"),
        (
            "a quorum that cannot be met",
            rule("a", "ask", command="git", approvers=["ann"], quorum=2),
            "quorum",
        ),
        ("a panel that is not defined", rule("a", "ask", command="git", panel="p"), "unknown panel"),
    ]:
        yield refused(f"policy: {name}", {"home": HOME, "policy": NONE + policy, **PUSH}, because)

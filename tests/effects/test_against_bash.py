"""The interpreter against the real bash, with stub programs that record their calls."""

import re

import pytest
from effects.scratch_shell import STUBS, Scratch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from interlock.model.effect import UNKNOWN_TEXT

EXACT = [
    # Words.
    r"""mark a\ b 'c d' "e $GIVEN" $GIVEN "" '' $UNSET "$UNSET" a#b \#c \  $ a$ "$ x" $"t" # no""",
    r"""mark $'a\tb\x41\101\'' "\$\a\"\\" {} x{ } @{u}..HEAD HEAD^{tree} [ ] == =~ 1=2""",
    "a=1 b=2; mark $a/$b-x $a$b.c/; x=$a/b/$b.d mark e",
    "ma\\\nrk a\\\nb \\\n c\n\\mark d\n\\\nmark e",
    "mark a\r\nmark b",
    "mark {a,b}{1..3} {a..e..2} {03..1} {a,{b,c}}d {,x} {a} '{a,b}' {a','b}; ab=1; mark $a{b,c}; {mark,z}",
    "mark ~ ~/x '~' \\~ a~ a=~/b --c=~/d ~+; x=~/a:~/b; mark $x; HOME=/h; mark ~",
    "mark * src/*.py src/[!a].py */ .* '*' nothing* s?c/[[:alpha:]].py ~/*/*; p='src/*'; mark $p \"$p\"",
    "shopt -s nullglob dotglob; mark nothing* ~/*; set -f; mark *",
    "IFS=:; x=':a::b:'; mark $x; IFS=' :'; x=' a : b  c:'; mark $x; IFS=; mark $x",
    "x=a/b.tar.gz; mark ${x%.*} ${x%%.*} ${x#*/} ${x##*.} ${x/a/A} ${x//./_} ${x/#a/z} ${x/%gz} ${#x}",
    "x=abcdef; mark ${x:1:2} ${x: -2} ${x:2:-1} ${x^} ${x^^} ${x:9}; r=x; mark ${!r}",
    """e=; mark ${u:-a b} "${u:-a b}" ${e-no} ${e:-"y z"} ${e+set} ${u+no} "${u+no}" ${u:=new} $u""",
    """a=(1 "2 3" {4,5}); a+=(6); a[0]=z; mark "${a[@]}" ${a[1]} "${a[*]}" ${#a[@]} ${a[-1]} "${a[@]:1:2}" $a""",
    """set -- a 'b c'; mark "$@" "x$@y" $* "$*" $# "${@:2}"; shift; mark "$1"; set --; mark "$@" "$*" """,
    "i=2; mark $((i*3+1)) $((i++)) $i $((7/-2)) $((2**3**2)) $((i>2?0x10:010)) $[1<<4] $((0&&i++)) $i",
    "x=1; x=2 mark $x; mark $x; x=3 bash -c 'mark $x'; bash -c 'mark [$x]'; export x; sh -c 'mark $x'",
    'declare -i n=1+2; n+=2; mark $n; readonly r=1; export a=$GIVEN; mark "$a"; unset a; mark $a',
    # Control flow.
    "mark 1 | mark 2 | mark 3\nmark 4 | mark 5 | mark 6\nmark 7 > /dev/null",
    "true && : || mark 2; false && mark 3 || mark 4; ! true || mark 5; ! { false; } && mark 6",
    "x=1; (x=2; mark $x); { x=3; }; mark $x; x=4 | true; mark $x; x=5 & wait; mark $x",
    "if false; then mark 1; elif [ a = a ]; then mark 2; else mark 3; fi; [[ ab == a* && -z $u ]] && mark 4",
    "case ab in b) mark 1;; a*|c) mark 2;& d) mark 3;;& (*) mark 4;& esac; case x in esac; case y in y) esac",
    "mark $(case a in a) echo b;; esac) $( (echo c) ) $((echo d) )",
    "for x in a 'b c'; do mark \"$x\"; done; for x in; do mark no; done; set -- z; for x do mark $x; done",
    "for ((i=0; i<3; i++)); do mark $i; done; while ((i)); do mark w$((i--)); done; until true; do mark; done",
    "for a in 1 2 3; do for b in x y; do [ $a = 1 ] && continue 2; [ $a = 3 ] && break 2; mark $a$b; done; done",
    "while :; do for b in x; do break; done; mark 1; break; done; for x in a b; do while :; do break; done; mark $x; done",
    'x=out; f() { local x=in; g "$@"; return; mark no; }; function g { mark $x $1; }; f a; mark $x',
    'mark() { command mark wrapped "$@"; }; mark a; unset -f mark; mark b; f() ( ok 1 ); export -f f; bash -c f',
    "trap 'mark $x' EXIT; x=late; (exit); exit; mark no",
    "set -e; false || mark 1; f() { false; mark 2; }; f && mark 3; ! true; false && true; mark 4; false; mark 5",
    "time mark 1; time -p { mark 2; }; time (mark 3); coproc mark 4; wait",
    "cd src; mark *; cd ..; mark $PWD $(cd src && pwd); pushd src; mark *.py x; popd; mark *",
    "mark ${u:?}; mark no",
    # Text that becomes commands.
    "mark `echo a` `echo b` \"`echo \\`echo c\\``\" $(printf '%s-%s\\n' a b c) $(echo -ne 'x\\ty')",
    "eval 'x=1;' mark '$x'; echo mark 2 | sh; bash <<< 'mark 3'; source <(echo mark 4); bash <(echo mark 5)",
    "cat <<E | sh && mark 2\nmark $GIVEN\nE\nmark 3",
    "cat <<A <<'B' 2>&1 | sh; mark 1\nmark no\nA\nmark '$x'\nB\n<<-E sh\n\tmark 2\n\tE",
    'cat <<E\n E\nEx\nmark no\n  $(mark 1) `mark 2` \\$(mark no)\nE\ncat <<E"O"F\n$(mark no)\nEOF\nmark 3',
    "mark \"$(cat <<'E'\ndon't ) \"stop\nE\n)\"; mark $(cat <<E\nx\nE)",
    "source /dev/stdin <<E\nx=1\nE\nmark $x",
    ": ${u:-`mark 1`} ${GIVEN#$(mark 2)} \"${u:-'$(mark 3)'}\" ${u:-'$(mark no)'}; [[ a =~ `mark 4` ]]",
    'printf \'a b c\\nd\\n\' | while read x y; do mark "$x" "$y"; done; IFS=, read -ra v <<< 1,,2; mark "${v[@]}"',
    'mapfile -t v < <(seq 2); mark "${v[@]}"; printf -v p %s-%s a b; mark $p $(dirname a/b) $(basename a/b/)',
    "env A=1 timeout 9 nice -n 1 sh -c 'mark $A $0 $1' x y; echo a b | xargs -n1 mark; exec mark z; mark no",
    "find src -name 'a*' -print0 | xargs -0 mark; find . -name src -prune -o -name '*.[tp]*' -exec ok {} \\;",
]

COVERED = [
    "[[ 'a[$(mark 1)]' -eq 1 ]]",
    "x='a[$(mark 1)]'; echo $((x))",
    "x='$(mark 1)'; echo ${x@P}",
    "x='a[$(mark 1)]'; echo ${!x}",
    "x='a[$(mark 1)]'; echo ${GIVEN:x}",
    "a=(1); unset 'a[$(mark 1)]'",
    "test -v 'a[$(mark 1)]'",
    "printf -v 'a[$(mark 1)]' x",
    "read 'a[$(mark 1)]' <<< x",
    "declare -a 'a=($(mark 1))'",
    "declare -i n; n='a[$(mark 1)]'",
    "a['$(mark 1)']=x",
    "a=(['$(mark 1)']=x)",
    "echo $(( '$(mark 1)' ))",
    "PS4='$(mark 1)'; set -x; :",
    "shopt -s expand_aliases\nalias m=mark\nm 1",
    "command_not_found_handle() { mark 1; }; absent",
    "mark 1\nif then",
    "mark 1\nmark 'open",
    "cat <<E\n$(mark 1)",
    "{ echo mark 1 >&2; } 2>&1 | sh",
    "echo mark 1 > >(sh); wait $!",
    "exec 3<<< 'mark 1'; sh <&3",
    "exec <<< 'mark 1'; sh",
    "x=a; if ok; then x=b; fi; mark $x; no || x=c; mark $x",
    "i=0; while [ $i -lt 70 ]; do i=$((i+1)); done; mark $i",
    'x=; until ok && [ "$x" = aaaaaa ]; do x=a$x; done; mark $x',
    "for x in $(ok; echo a b); do y=$y$x; done; mark $y",
    "{ ok; echo a; echo b; } | while read -r x; do mark $x; done",
    "cd absent || mark 1; : < absent || mark 2",
    "set -e; trap 'mark $x' EXIT; x=1; no; x=2",
    "trap 'mark 1' ERR; no; trap - ERR",
    "f() { mark $1; [ $1 -lt 9 ] && f $(($1+1)); }; f 0",
    "declare -A m=([k]=v); m[j]=w; mark ${m[k]}; a[5]=x; mark ${a[5]}",
    "select x in a; do mark $x; break; done <<< 1",
    "shopt -s extglob\nmark src/@(a|b).py",
    "[[ ab =~ ^(a| b)b$ ]] && mark ${BASH_REMATCH[1]}",
    'x=1; cat notes.txt | { read x; mark "$x"; }; read x < notes.txt; [ -z "$x" ] && mark 2',
    "exit > absent/x; mark 1",
    "exit --help; mark 1",
    "cat <<< ${u:?}; mark 1",
    "set -u; : $SHELL $TERM; mark 1",
    "set -u; x=$(ok; echo a); : ${x:-$u}; mark 1",
    "local x || mark 1; set -o absent || mark 2; trap : ABSENT || mark 3; echo >&9 || mark 4",
    "readonly r; unset r || mark 1; printf -x || mark 2; pwd -x || mark 3; cd -x src || mark 4",
    "for x in a b; do (break); mark $x; done",
    "(set -u; mark $u); mark 1; echo ${u?} | mark 2",
]


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return Scratch(tmp_path_factory.mktemp("bash"))


def predicted_calls(scratch, script):
    effects = scratch.predict(script).effects
    calls = {e.argv for e in effects if e.kind == "process.exec" and e.argv[0] in STUBS and not e.traits}
    return calls, [e.target for e in effects if e.kind == "unknown"]


def covers(predicted, real):
    """Unknown text stands for any text, which may be several words or none."""
    pattern = re.escape("\x1f".join(predicted))
    pattern = re.sub(f"\x1f?{UNKNOWN_TEXT}[{UNKNOWN_TEXT}\x1f]*", ".*", pattern)
    return re.fullmatch(pattern, "\x1f".join(real), re.DOTALL)


def missed(real, calls):
    return [call for call in real if not any(covers(predicted, call) for predicted in calls)]


@pytest.mark.parametrize("script", EXACT)
def test_a_deterministic_script_is_predicted_exactly(scratch, script):
    assert predicted_calls(scratch, script) == (scratch.run(script), [])


@pytest.mark.parametrize("script", COVERED)
def test_no_command_runs_unseen(scratch, script):
    real = scratch.run(script)
    calls, unknown = predicted_calls(scratch, script)
    assert real
    assert unknown or not missed(real, calls)


def template(text, *parts):
    return st.tuples(*parts).map(lambda values: text.format(*values))


def quote(text):
    return "'" + text.replace("'", "'\\''") + "'"


NAMES = st.sampled_from(["x", "y", "GIVEN"])
FRAGMENTS = st.one_of(
    st.sampled_from(
        [
            "a",
            "b.c",
            "-",
            "/",
            ":",
            "''",
            "'p q'",
            '" "',
            "\\ ",
            "\\;",
            "'$x'",
            "{1,2}",
            "$'\\t'",
            "src/*",
            "a\\\nb",
        ]
    ),
    st.sampled_from(['"$@"', "$1", "$#", '"${v[@]}"', "${v[1]}", "$((n+1))", "$((n++))"]),
    template("${{{}}}", NAMES),
    template('"${}"', NAMES),
    template(
        "${{{}{}}}", NAMES, st.sampled_from([":-d e", "-'d e'", ":+s", ":=z", "%.*", "#?", "//a/bb", ":1"])
    ),
    template('"${{{}{}}}"', NAMES, st.sampled_from([":-d e", "+'s'", "%% *", "/ /_", "^^"])),
)
PLAIN_WORDS = st.lists(FRAGMENTS, min_size=1, max_size=3).map("".join)
WORDS = st.one_of(
    PLAIN_WORDS, PLAIN_WORDS, template("$(echo w {})", PLAIN_WORDS), template('"$(echo w {})"', PLAIN_WORDS)
)
ARGUMENTS = st.lists(WORDS, max_size=3).map(" ".join)


def scripts(tests):
    simple = st.one_of(
        template("mark {}", ARGUMENTS),
        template("mark {}", ARGUMENTS),
        template("{}={}", st.sampled_from(["x", "y", "export x", "x+"]), WORDS),
        template("x={} mark {}", WORDS, ARGUMENTS),
        template("v=({})", ARGUMENTS),
        template("set -- {}", ARGUMENTS),
        st.sampled_from(["unset x", "shift", "cd src", "cd ~"]).filter(
            lambda s: tests is UNDECIDED or "src" not in s
        ),
    )

    def compound(inner):
        return st.one_of(
            template("{}{}{}", inner, st.sampled_from(["; ", "\n", " # note\n"]), inner),
            template("{} {} {{ {}; }}", tests, st.sampled_from(["&&", "||", "&&\n"]), inner),
            template("( {} )", inner),
            template("{{ {}; }} | {{ {}; }}", inner, inner),
            template("if {}; then {}; else {}; fi", tests, inner, inner),
            template("for y in {}; do {}; {} && break; mark $y; done", ARGUMENTS, inner, tests),
            template("case {} in a*) {};; *) {};; esac", PLAIN_WORDS, inner, inner),
            template("f() {{ local x; {}; }}; f {}", inner, ARGUMENTS),
            template("eval {}", inner.map(quote)),
            template("bash -c {} name {}", inner.map(quote), ARGUMENTS),
            template(': "$( {} )"', inner),
        )

    # Only at the top: bash 5.2 garbles some here-documents inside a substitution.
    document = template("cat <<E | cat\n  $(mark {})\nE", ARGUMENTS)
    line = st.recursive(simple, compound, max_leaves=5)
    return st.lists(st.one_of(line, line, document), min_size=1, max_size=4).map("\n".join)


DECIDED = st.sampled_from(["true", "false", '[ -n "$x" ]', "[[ $y == *a* ]]", "((n > 0))", "! [ $# = 0 ]"])
UNDECIDED = st.one_of(DECIDED, st.sampled_from(["ok", "no", "[ -d src ]", "cd absent", "x=$(no)"]))
QUICK = settings(
    max_examples=150, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


@QUICK
@given(script=scripts(DECIDED))
def test_generated_deterministic_scripts_are_predicted_exactly(scratch, script):
    assert predicted_calls(scratch, script) == (scratch.run(script), [])


@QUICK
@given(script=scripts(UNDECIDED))
def test_generated_scripts_run_nothing_unseen(scratch, script):
    calls, unknown = predicted_calls(scratch, script)
    assert not unknown
    assert not missed(scratch.run(script), calls)

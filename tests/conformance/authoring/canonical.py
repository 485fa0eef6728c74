"""Each canonical text is written out from the rules of RFC 8785."""

from conformance.authoring.by_hand import refused, sha, valid

_DEEP = "[" * 128 + "]" * 128
_VALID = [
    ("white space goes", ' {\r\n\t"a" : [ 1 , 2 ] , "b" : { } }\n', '{"a":[1,2],"b":{}}'),
    ("literals", "[null, true, false]", "[null,true,false]"),
    ("a bare string", ' "yes" ', '"yes"'),
    ("keys are sorted at every depth", '{"z":{"y":1,"x":[{"b":2,"a":3}]},"m":0}', '{"m":0,"z":{"x":[{"a":3,"b":2}],"y":1}}'),
    ("arrays keep their order", '[3, "b", 1, "a"]', '[3,"b",1,"a"]'),
    ("keys sort as text", '{"9":0,"10":0,"b":0,"B":0,"":0,"bb":0}', '{"":0,"10":0,"9":0,"B":0,"b":0,"bb":0}'),
    ("keys sort before they are escaped", r'{"A":0,"\t":1," ":2}', r'{"\t":1," ":2,"A":0}'),
    ("keys sort by UTF-16 code unit", '{"\uff21":1,"\U0001f512":2,"\xe4":3}', '{"\xe4":3,"\U0001f512":2,"\uff21":1}'),
    ("needless escapes go", r'"\u0069\/\u00E4\ud83d\udd12"', '"i/\xe4\U0001f512"'),
    ("short escapes", r'"\u0008\u0009\u000a\u000c\u000d\u0022\u005c"', r'"\b\t\n\f\r\"\\"'),
    ("other controls in lower-case hex", r'"\u0000\u000B\u001B"', r'"\u0000\u000b\u001b"'),
    ("DEL, line separators and markup stay", r'"\u007f\u2028\u2029\u003c\u0026"', '"\x7f\u2028\u2029<&"'),
    ("text is not normalised", '{"\xe4":1,"a\u0308":2}', '{"a\u0308":2,"\xe4":1}'),
    ("the largest integers", "[9007199254740991, -9007199254740991]", "[9007199254740991,-9007199254740991]"),
    ("whole numbers have no point", "[7.0, 7e0, 70E-1, 1.2e3]", "[7,7,7,1200]"),
    ("zero has no sign", "[-0, -0.0, 0e5]", "[0,0,0]"),
    ("the fewest digits", "[0.250, 0.10000000000000001, 0.30000000000000004]", "[0.25,0.1,0.30000000000000004]"),
    ("large numbers take an exponent from 1e21", "[2e20, 2e21]", "[200000000000000000000,2e+21]"),
    ("small numbers take one below 1e-6", "[25e-7, 25e-8]", "[0.0000025,2.5e-7]"),
    ("128 levels", _DEEP, _DEEP),
]  # fmt: skip
_REFUSED = [
    ("a key twice", '{"verdict":"deny","verdict":"allow"}', "duplicate"),
    ("a key twice, once escaped", r'[{"a":1,"\u0061":1}]', "duplicate"),
    ("a lone high surrogate", r'"\ud83d"', "not acceptable JSON"),
    ("a lone low surrogate in a key", r'{"\udd12":0}', "surrogate"),
    ("an integer of 2^53", "9007199254740992", "beyond"),
    ("an integer of -2^53", "[-9007199254740992]", "beyond"),
    ("NaN", "[NaN]", "not acceptable JSON"),
    ("Infinity", "[-Infinity]", "not acceptable JSON"),
    ("a number that overflows", "2e308", "not finite"),
    ("a leading zero", "[07]", "not acceptable JSON"),
    ("a trailing comma", "[1,]", "trailing comma"),
    ("two values", "{} {}", "trailing"),
    ("a raw line break in a string", '"a\nb"', "control character"),
    ("no value", "", "EOF"),
    ("129 levels", f"[{_DEEP}]", "nested"),
]


def vectors():
    for name, text, canonical in _VALID:
        yield valid(name, {"json": text}, canonical=canonical, sha256=sha(canonical).hex())
    for name, text, because in _REFUSED:
        yield refused(name, {"json": text}, because)

"""Which names of variables, options and keys announce a secret."""

import re
from functools import lru_cache

NAME_HINTS = ("pass", "pwd", "token", "secret", "key", "credential", "auth", "cookie", "_pat", "webhook")
"""Every secret name contains one of these, in lower case."""


def _set_of(words: str) -> frozenset[str]:
    return frozenset(words.split())


_LONGEST = 200
_ENDINGS = ("password", "passwd", "passphrase", "token", "secret", "apikey", "sshpass")
_KEY_KINDS = _set_of(
    "access account admin api app application auth client consumer crypt decryption deploy encryption "
    "hmac jwt license master priv private secret service session shared sign signing ssh subscription"
)
_PLAIN_KEYS = _set_of(
    "bind cache config foreign hot idempotency meta object partition prefix primary project pub public "
    "publishable routing s3 sort"
)
# A name with one of these after its secret word says something about a secret, and holds none.
_ABOUT = _set_of(
    "age algorithm backend budget bytes cache cmd command count dir directory disabled enabled endpoint "
    "env expires expiry field file filename format header helper host id ids index kind len length "
    "lifetime limit limits location manager max method min mode name names param path pattern policy port "
    "prefix prompt provider re regex region required scope size sock socket source stdin store timeout "
    "ttl type uri url usage user username var version"
)
_SWITCHES = _set_of("ask disable enable has is max min no num require show skip use with without")
_LEXICAL = _set_of("bos cls end eos mask next pad page prev sep start stop unk")
_PASS_OWNERS = _set_of("admin db key mail mysql pg proxy redis root smtp ssh store user")


def is_secret_name(name: str) -> bool:
    """Judge by whole words, so that `TOKENIZERS_PARALLELISM` and `GIT_AUTHOR_NAME` stay plain."""
    return _judge(name[-_LONGEST:])


@lru_cache(maxsize=4096)
def _judge(name: str) -> bool:
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*", name)]
    if not words or words[0] in _SWITCHES:
        return False
    for place in reversed(range(len(words))):
        word, before = words[place].rstrip("0123456789"), words[place - 1] if place else ""
        if word in _ABOUT and (word, before) != ("url", "webhook"):
            return False
        if _is_secret_word(word, before, last=place == len(words) - 1, variable=name.isupper()):
            return True
    return False


def _is_secret_word(word: str, before: str, *, last: bool, variable: bool) -> bool:
    """Words that are common in code count only in a variable's capitals or after a telling word."""
    match word:
        case "token":
            return before not in _LEXICAL
        case "key" | "keys":
            return before in _KEY_KINDS or (variable and last and before != "" and before not in _PLAIN_KEYS)
        case "pass":
            return before in _PASS_OWNERS or (variable and last)
        case "pwd" | "pat":
            return before != "" and last and (variable or before in _PASS_OWNERS)
        case "auth" | "cookie" | "secrets":
            return variable and last
        case "webhook":
            return variable
        case "credential" | "credentials":
            return last or variable
    return word.endswith(_ENDINGS) or (word.endswith("key") and word[:-3] in _KEY_KINDS)

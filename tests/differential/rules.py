"""When two replies count as the same."""

import re
import time
from itertools import pairwise

from servers import Reply, as_bytes

UNORDERED = {"KEYS", "SMEMBERS", "SINTER", "SUNION", "SDIFF", "HKEYS", "HVALS"}
BLOCKING = {"BLPOP", "BRPOP", "BRPOPLPUSH", "BLMOVE", "BLMPOP", "BZPOPMIN", "BZPOPMAX", "BZMPOP"}

# The two servers read their clocks at different moments. Distinct deadlines are days apart.
CLOCK_SLACK = {"TTL": 600, "EXPIRETIME": 600, "PTTL": 600_000, "PEXPIRETIME": 600_000}
CLOCK_SLACK |= {"H" + name: slack for name, slack in CLOCK_SLACK.items()}

CONDITIONS = {b"NX", b"XX", b"GT", b"LT"}
SETS_FIELD_TTL = {"HEXPIRE", "HPEXPIRE", "HEXPIREAT", "HPEXPIREAT"}
FIELD_TTLS = SETS_FIELD_TTL | {"HTTL", "HPTTL", "HEXPIRETIME", "HPEXPIRETIME", "HPERSIST"}

# What is newer than Redis 7.0: the version that brought it, the command, and its new options.
NEWER = [
    *(((7, 4), name.encode(), None) for name in FIELD_TTLS),
    ((8, 0), b"HGETDEL", None),
    # These came with 8.0, but their options could not yet be in any order.
    *(((8, 4), name, None) for name in (b"HGETEX", b"HSETEX")),
    ((8, 2), b"BITOP", {b"DIFF", b"DIFF1", b"ANDOR", b"ONE"}),
    ((7, 4), b"XREAD", {b"+"}),
    ((7, 4), b"XREADGROUP", {b"+"}),
    ((8, 2), b"XADD", {b"KEEPREF", b"DELREF", b"ACKED"}),
    ((8, 2), b"XTRIM", {b"KEEPREF", b"DELREF", b"ACKED"}),
    ((8, 2), b"XDELEX", None),
    ((8, 2), b"XACKDEL", None),
    ((8, 4), b"SET", {b"IFEQ", b"IFNE", b"IFDEQ", b"IFDNE"}),
    ((8, 4), b"DELEX", None),
    ((8, 4), b"DIGEST", None),
    ((8, 4), b"MSETEX", None),
    *(
        ((8, 8), name, {b"COUNT"})
        for name in (b"ZUNION", b"ZUNIONSTORE", b"ZINTER", b"ZINTERSTORE")
    ),
]

# What XINFO says of Redis's own structures, and of features that came after 7.4. Active times are
# not in the payload that Dewar gives to Redis.
UNSHARED_FIELDS = rb"radix-tree-.*|idmp-.*|[pi]ids-.*|nacked-count|inactive|active-time"
# Redis has corrected these several times since 7.0.
ESTIMATED_FIELDS = rb"|entries-read|lag"
DAY = 86_400_000


def name_of(command):
    return as_bytes(command[0]).decode().upper()


def has_malformed_digest(words):
    return any(a in (b"IFDEQ", b"IFDNE") and len(b) != 16 for a, b in pairwise(words))


def in_order(reply, stride):
    if not isinstance(reply.value, tuple):
        return reply
    groups = [reply.value[i : i + stride] for i in range(0, len(reply.value), stride)]
    return Reply(reply.kind, tuple(item for group in sorted(groups) for item in group))


def without_negative_zero(reply):
    """Redis keeps the sign of a zero score in large sorted sets, and Dewar in none."""
    if isinstance(reply.value, tuple):
        return Reply(reply.kind, tuple(map(without_negative_zero, reply.value)))
    return Reply(reply.kind, b"0") if reply.value == b"-0" else reply


def with_fixed_decimals(reply):
    """The same number may be spelled with the fewest digits, or with 17 of them."""
    if isinstance(reply.value, tuple):
        return Reply(reply.kind, tuple(map(with_fixed_decimals, reply.value)))
    if reply.value and re.fullmatch(rb"-?\d+\.\d+(e[-+]\d+)?", reply.value):
        return Reply(reply.kind, b"%.17f" % float(reply.value))
    return reply


def in_days(reply):
    """Stream times, and idle times, to the nearest day before now."""
    millis = int(reply.value)
    return Reply(":", round((time.time() * 1000 - millis if millis > 10**12 else millis) / DAY))


def stream_facts(reply, unshared):
    """XINFO's or XPENDING's reply without what differs from one moment or version to the next."""
    if not isinstance(reply.value, tuple):
        return reply
    items = list(reply.value)
    kinds = "".join(item.kind for item in items)
    if kinds in ("$$::", "$::") and re.fullmatch(rb"\d+-\d+", items[0].value):
        items[-2] = in_days(items[-2])  # a pending entry
    for at in reversed(range(0, len(items) - 1, 2)):
        name = items[at].value
        if name in (b"idle", b"seen-time"):
            items[at + 1] = in_days(items[at + 1])
        elif isinstance(name, bytes) and re.fullmatch(unshared, name):
            del items[at : at + 2]
    return Reply(reply.kind, tuple(stream_facts(item, unshared) for item in items))


def shape(reply):
    """What is left of a reply that is drawn at random."""
    if isinstance(reply.value, tuple):
        return Reply(reply.kind, tuple(map(shape, reply.value)))
    return reply if reply.kind == "-" or reply.value is None else Reply(reply.kind, b"")


def has_negative_offset(words):
    pairs = zip(words, words[1:], strict=False)
    return words[0].startswith(b"Z") and any(a == b"LIMIT" and b[:1] == b"-" for a, b in pairs)


def skipped_the_range(ours, theirs):
    """Redis used to answer for a missing key, or one of the wrong type, before it read a range."""
    refused = ours.kind == "-" and ours.value.startswith((b"ERR syntax", b"ERR value is not"))
    return refused and (theirs.value in (b"0", b"-1") or theirs.value.startswith(b"WRONGTYPE"))


def has_misplaced_fields(reply):
    return reply.kind == "-" and (
        b"argument FIELDS" in reply.value or b"`numfields`" in reply.value
    )


class Rules:
    """Dewar follows Redis 7.4. Each allowance for an older or newer reference is named here."""

    def __init__(self, reference_version):
        self.before_7_2 = reference_version < (7, 2)
        self.before_7_4 = reference_version < (7, 4)
        self.from_8 = reference_version >= (8, 0)
        self.from_8_4 = reference_version >= (8, 4)
        self.lacking = {
            name: options for since, name, options in NEWER if reference_version < since
        }

    def comparable(self, command):
        """False for a command that the reference is known to treat differently."""
        words = [as_bytes(word).upper() for word in command]
        if words[0] in self.lacking:
            options = self.lacking[words[0]]
            if options is None or not options.isdisjoint(words):
                return False
        if words[0] == b"SET" and b"GET" in words and has_malformed_digest(words):
            return False  # Redis 8.8 sends both the value and an error
        if words[0] == b"HEXPIRE" and words[-1] in CONDITIONS and not self.from_8_4:
            return False  # it has to come before the fields
        if self.from_8 and not self.from_8_4 and has_negative_offset(words):
            return False  # Redis 8.0 may answer with members, and the others with none
        if words[0] == b"SORT" and words[2:4] == [b"BY", b"BOGUS"]:
            return False  # it leaves a set in the server's own order
        if self.from_8 and words[0] in (b"SORT", b"SORT_RO") and b"ALPHA" not in words:
            return False  # Redis 8 no longer takes an empty string for zero
        if self.before_7_2 and words[0] in (b"XREADGROUP", b"XCLAIM", b"XAUTOCLAIM"):
            return False  # it created a consumer only when it had something to give it
        if self.before_7_2 and words[0] == b"XSETID":
            return False  # it let the last id go below the greatest deleted one
        # WITHSCORE is new in 7.2, and changed the arity.
        return not (self.before_7_2 and words[0] in (b"ZRANK", b"ZREVRANK") and len(words) > 3)

    def scriptable(self, command):
        name = name_of(command)
        if self.before_7_2 and (name in BLOCKING or name == "XREAD"):
            return False
        if name == "XINFO":
            return False  # a map comes back from Lua in any order
        return name not in CLOCK_SLACK  # Lua's numbers cannot hold the far deadlines

    def same(self, command, ours, theirs):
        name = name_of(command)
        if name in UNORDERED or name == "HGETALL":
            stride = 2 if name == "HGETALL" else 1
            ours, theirs = in_order(ours, stride), in_order(theirs, stride)
        if name.startswith(("Z", "BZ")) and ours != theirs:
            ours, theirs = without_negative_zero(ours), without_negative_zero(theirs)
        # Redis 7.0 pads every double to 17 digits, and Redis 8 no longer pads a coordinate.
        if (self.before_7_2 and name.startswith(("GEO", "ZRANGE"))) or (
            self.from_8 and name.startswith("GEO")
        ):
            ours, theirs = with_fixed_decimals(ours), with_fixed_decimals(theirs)
        if name in ("XINFO", "XPENDING"):
            unshared = UNSHARED_FIELDS + (b"" if self.from_8 else ESTIMATED_FIELDS)
            ours, theirs = stream_facts(ours, unshared), stream_facts(theirs, unshared)
        if name.startswith("XREAD") and ours.kind == theirs.kind == "-":
            unbalanced = b"ERR Unbalanced"  # each version words the rest anew
            if ours.value.startswith(unbalanced) and theirs.value.startswith(unbalanced):
                return True
        if self.before_7_4 and name in ("BITCOUNT", "BITPOS") and skipped_the_range(ours, theirs):
            return True
        if self.from_8 and name in SETS_FIELD_TTL and has_misplaced_fields(ours):
            return theirs.kind == "-"  # Redis 8 has other words for it
        if name in CLOCK_SLACK and ours.kind == theirs.kind == "*":
            return len(ours.value) == len(theirs.value) and all(
                self.same(command, a, b) for a, b in zip(ours.value, theirs.value, strict=True)
            )
        if name in CLOCK_SLACK and ours.kind == theirs.kind == ":":
            a, b = int(ours.value), int(theirs.value)
            return a == b or (min(a, b) > 0 and abs(a - b) <= CLOCK_SLACK[name])
        return ours == theirs

"""When two replies count as the same."""

from servers import Reply, as_bytes

UNORDERED = {"KEYS", "SMEMBERS", "SINTER", "SUNION", "SDIFF", "HKEYS", "HVALS"}
BLOCKING = {"BLPOP", "BRPOP", "BRPOPLPUSH", "BLMOVE", "BLMPOP", "BZPOPMIN", "BZPOPMAX", "BZMPOP"}

# The two servers read their clocks at different moments. Distinct deadlines are days apart.
CLOCK_SLACK = {"TTL": 600, "EXPIRETIME": 600, "PTTL": 600_000, "PEXPIRETIME": 600_000}


def name_of(command):
    return as_bytes(command[0]).decode().upper()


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


def shape(reply):
    """What is left of a reply that is drawn at random."""
    if isinstance(reply.value, tuple):
        return Reply(reply.kind, tuple(map(shape, reply.value)))
    return reply if reply.kind == "-" or reply.value is None else Reply(reply.kind, b"")


class Rules:
    """Dewar follows Redis 7.2. Each allowance for an older reference is named here."""

    def __init__(self, reference_version):
        self.before_7_2 = reference_version < (7, 2)

    def comparable(self, command):
        """False for a command that the reference is known to treat differently."""
        words = [as_bytes(word).upper() for word in command]
        if words[0] == b"SORT" and words[2:4] == [b"BY", b"BOGUS"]:
            return False  # it leaves a set in the server's own order
        # WITHSCORE is new in 7.2, and changed the arity.
        return not (self.before_7_2 and words[0] in (b"ZRANK", b"ZREVRANK") and len(words) > 3)

    def scriptable(self, command):
        name = name_of(command)
        if self.before_7_2 and name in BLOCKING:
            return False
        return name not in CLOCK_SLACK  # Lua's numbers cannot hold the far deadlines

    def same(self, command, ours, theirs):
        name = name_of(command)
        if name in UNORDERED or name == "HGETALL":
            stride = 2 if name == "HGETALL" else 1
            ours, theirs = in_order(ours, stride), in_order(theirs, stride)
        if name.startswith(("Z", "BZ")) and ours != theirs:
            ours, theirs = without_negative_zero(ours), without_negative_zero(theirs)
        if name in CLOCK_SLACK and ours.kind == theirs.kind == ":":
            a, b = int(ours.value), int(theirs.value)
            return a == b or (min(a, b) > 0 and abs(a - b) <= CLOCK_SLACK[name])
        return ours == theirs

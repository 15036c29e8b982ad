"""Random commands, drawn from templates.

In a template an upper-case word stands for itself and a lower-case one names a method of Words.
`[a|b]` is at most one of the choices, `(a|b)` exactly one, and `{a|b}` one to four of them.

Replies must not depend on timing, so every deadline is long past or days away and no two relative
ones are alike. Nothing here asks for a value of more than about 100 KB.
"""

import re

from field_ttl_grammar import FIELD_TTLS, FieldTtlWords
from stream_grammar import STREAMS, StreamWords

STRINGS = """
    GET str
    SET str value
    SET str value [NX|XX] [GET] [EX seconds|PX millis|EXAT future|PXAT future_millis|KEEPTTL]
    SET str value {NX|XX|GET|KEEPTTL|EX seconds|PX millis|PERSIST}
    SET str (member|value) (test|test|NX test|test test) [GET] [EX seconds|KEEPTTL]
    DELEX str [test]
    DIGEST str
    MSETEX counted_pairs [NX|XX] [EX seconds|PX millis|EXAT future|PXAT future_millis|KEEPTTL]
    MSETEX counted_pairs {NX|XX|GET|KEEPTTL|EX seconds|PERSIST}
    SETNX str value
    SETEX str seconds value
    PSETEX str millis value
    GETSET str value
    GETDEL str
    GETEX str [EX seconds|PX millis|EXAT at|PXAT at_millis|PERSIST] [PERSIST|KEEPTTL|EX seconds]
    MGET {str}
    (MSET|MSETNX) {str value}
    APPEND str value
    STRLEN str
    SETRANGE str offset value
    (GETRANGE|SUBSTR) str index index
    (INCR|DECR) counter
    (INCRBY|DECRBY) counter integer
    INCRBYFLOAT counter real
    SET counter (integer|real)
    LCS text text [LEN] [IDX] [MINMATCHLEN index] [WITHMATCHLEN]
    SET text letters
"""

BITS = """
    SETBIT str bit_offset bit
    GETBIT str bit_offset
    BITCOUNT str [index index [BYTE|BIT]]
    BITPOS str bit [index [index [BYTE|BIT]]]
    BITOP (AND|OR|XOR) str {str}
    BITOP (DIFF|DIFF1|ANDOR|ONE) str {str}
    BITOP NOT str str
    BITFIELD str {GET field_at|SET field_at field_value|INCRBY field_at field_value|overflow}
    BITFIELD_RO str {GET field_at|GET field_at|GET field_at|SET field_at field_value|overflow}
"""

SKETCHES = """
    PFADD sketch [{member}|crowd]
    PFCOUNT (sketch|{sketch|key})
    PFMERGE sketch [{sketch|sketch|key}]
    (DEL|PERSIST|TTL) sketch
    EXPIRE sketch seconds
"""

KEYS = """
    (DEL|UNLINK|EXISTS|TOUCH) {key}
    TYPE key
    (RENAME|RENAMENX) twins
    COPY twins [DB db] [REPLACE]
    MOVE key db
    EXPIRE key seconds [NX|XX|GT|LT] [XX|GT]
    PEXPIRE key millis [NX|XX|GT|LT]
    EXPIREAT key at [NX|XX|GT|LT]
    PEXPIREAT key at_millis [NX|XX|GT|LT]
    (TTL|PTTL|EXPIRETIME|PEXPIRETIME) key
    PERSIST key
    KEYS pattern
    (SORT|SORT_RO) sortable [LIMIT index index] [ASC|DESC] [ALPHA]
    SORT sortable [BY lookup] [{GET lookup|GET #}] [LIMIT index index] [DESC] [STORE list]
"""

HASHES = """
    (HSET|HMSET) hash {member value}
    HSET hash (pairs|member integer)
    HSETNX hash member value
    (HGET|HEXISTS|HSTRLEN) hash member
    (HMGET|HDEL) hash {member}
    (HLEN|HKEYS|HVALS|HGETALL) hash
    HINCRBY hash member integer
    HINCRBYFLOAT hash member real
"""

LISTS = """
    (LPUSH|RPUSH) list {member|member|value}
    (LPUSH|RPUSH) list ({member}|crowd)
    (LPUSHX|RPUSHX) list {member}
    (LPOP|RPOP) list [count]
    LLEN list
    LINDEX list index
    LSET list few member
    (LRANGE|LRANGE|LTRIM) list index index
    LINSERT list (BEFORE|AFTER) member member
    LREM list count member
    LPOS list member [RANK count] [COUNT count] [MAXLEN count]
    (RPOPLPUSH list list|BRPOPLPUSH list list timeout)
    (LMOVE list list side side|BLMOVE list list side side timeout)
    (LMPOP|BLMPOP timeout) lists side [COUNT count]
    (BLPOP|BRPOP) {list} timeout
"""

SETS = """
    SADD set {member}
    SADD set ({digit}|crowd)
    (SREM|SMISMEMBER) set {member}
    SISMEMBER set member
    (SCARD|SMEMBERS) set
    SMOVE set set member
    (SINTER|SUNION|SDIFF) {set}
    (SINTERSTORE|SUNIONSTORE|SDIFFSTORE) set {set}
    SINTERCARD sets [LIMIT count]
"""

# Ranges by member are defined only where all scores are equal, as they are in `lex` keys.
SORTED_SETS = """
    ZADD zset ({score member}|pairs)
    ZADD zset {score member}
    ZADD zset [NX|XX] [GT|LT] [CH] [INCR] (score member|{score member})
    ZINCRBY zset score member
    (ZREM|ZMSCORE) zset {member}
    (ZSCORE|ZRANK|ZREVRANK) zset member
    (ZRANK|ZREVRANK) zset member WITHSCORE
    ZCARD zset
    (ZCOUNT|ZREMRANGEBYSCORE) zset bound bound
    ZREMRANGEBYRANK zset index index
    (ZRANGE|ZREVRANGE) zset index index [WITHSCORES]
    ZRANGE zset bound bound BYSCORE [REV] [LIMIT index index] [WITHSCORES]
    (ZRANGEBYSCORE|ZREVRANGEBYSCORE) zset bound bound [WITHSCORES] [LIMIT index index]
    ZRANGESTORE zset zset (index index|bound bound BYSCORE [LIMIT index index]) [REV]
    (ZPOPMIN|ZPOPMAX) zset [count]
    (BZPOPMIN|BZPOPMAX) {zset} timeout
    (ZMPOP|BZMPOP timeout) zsets (MIN|MAX) [COUNT count]
    (ZUNION|ZINTER) weighted [AGGREGATE (SUM|MIN|MAX|COUNT)] [WITHSCORES]
    (ZUNIONSTORE|ZINTERSTORE) zset weighted [AGGREGATE (SUM|MIN|MAX|COUNT)]
    (ZDIFF zsets [WITHSCORES]|ZDIFFSTORE zset zsets)
    ZINTERCARD zsets [LIMIT count]
    ZADD lex {0 member}
    (ZLEXCOUNT|ZREMRANGEBYLEX) lex lex_bound lex_bound
    (ZRANGEBYLEX|ZREVRANGEBYLEX) lex lex_bound lex_bound [LIMIT index index]
    ZRANGE lex lex_bound lex_bound BYLEX [REV] [LIMIT index index]
"""

# Only these commands write to `geo` keys, since Redis does not define the place of every score.
GEO = """
    GEOADD geo [NX|XX] [CH] {place member}
    GEOADD geo ({place member}|places)
    (GEOPOS|GEOHASH) geo_source [{member}]
    GEODIST geo_source member member [unit]
    GEOSEARCH geo_source area ranking [{WITHCOORD|WITHDIST|WITHHASH}]
    GEOSEARCH geo_source {FROMMEMBER member|FROMLONLAT place|BYRADIUS reach|ANY|area}
    GEOSEARCHSTORE (geo geo_source area|distances geo_source area STOREDIST) ranking
    (GEORADIUS|GEORADIUS_RO) geo_source place reach ranking radius_options
    (GEORADIUSBYMEMBER|GEORADIUSBYMEMBER_RO) geo_source member reach ranking radius_options
    ZRANGE (geo|distances) 0 9 WITHSCORES
"""

DATABASES = """
    DBSIZE
    DBSIZE
    SELECT db
    SELECT db
    SWAPDB db db
    (FLUSHDB|FLUSHDB|FLUSHALL) [SYNC|ASYNC]
"""

# Each of these is answered at random, so only the shape of the reply is compared.
RANDOM_READS = """
    RANDOMKEY
    SRANDMEMBER set [few]
    HRANDFIELD hash [few [WITHVALUES]]
    ZRANDMEMBER zset [few [WITHSCORES]]
"""

SCANS = """
    SCAN 0 [MATCH pattern] [COUNT few] [TYPE (STRING|LIST|SET|ZSET|HASH|STREAM)]
    (HSCAN hash|SSCAN set|ZSCAN zset) 0 [MATCH pattern] [COUNT few]
"""

UNSORTED = "SORT sortable BY NOSORT [LIMIT index index] [DESC] [GET lookup] [STORE list]"

KEYED = STRINGS + BITS + SKETCHES + KEYS + HASHES + FIELD_TTLS + LISTS + SETS + SORTED_SETS + GEO
KEYED += STREAMS

DATABASES_USED = 3
INT64_MAX = 2**63 - 1
NOT_INTEGERS = ["", "x", "1.5", " 1", "1 ", "+1", "01", "-0", "-", 2**63, -(2**63) - 1]
EDGE_INTEGERS = [INT64_MAX, INT64_MAX - 1, -INT64_MAX, 2**31, -(2**31) - 1, 2**32, 2**53 + 1]
# None overflows: Redis's next SORT would find errno still set, and refuse sound numbers.
NOT_REALS = ["", "x", "nan", " 1", "1 ", "1e", "--1"]
MEMBERS = [*"abcdef", "", 0, 1, 2, 3, -1, 10, "1.5", "007", 70000, 2**40, b"\xff\0\r\n", "m" * 70]
FAMILIES = ["str", "counter", "text", "hash", "list", "set", "zset", "stream"]
# A city, where the equator meets the prime meridian, the date line, and the far north and south.
REGIONS = [(2.35, 48.85), (0, 0), (180, -17), (-40, 70), (100, -83)]
METRES = {"M": 1, "KM": 1000, "FT": 0.3048, "MI": 1609.34}


class KeyName(str):
    """An argument that Words.garble() leaves alone."""


def parse(tokens, closer=None):
    """Nests a template as a list of choices, each a list of words and (bracket, choices)."""
    choices = [[]]
    for token in tokens:
        if token == closer:
            break
        if token == "|":
            choices.append([])
        elif token in "[({":
            choices[-1].append((token, parse(tokens, {"[": "]", "(": ")", "{": "}"}[token])))
        else:
            choices[-1].append(token)
    return choices


class Words(FieldTtlWords, StreamWords):
    def __init__(self, random):
        self.random = random
        self.deadlines = 0
        self.parsed = {}

    def command(self, templates):
        if templates not in self.parsed:
            lines = [re.findall(r"[\w#]+|\S", line) for line in templates.splitlines()]
            self.parsed[templates] = [parse(iter(line))[0] for line in lines if line]
        return self.expand(self.parsed[templates])

    def expand(self, choices):
        words = []
        for part in self.random.choice(choices):
            if isinstance(part, tuple):
                bracket, inner = part
                least, most = {"[": (0, 1), "(": (1, 1), "{": (1, 4)}[bracket]
                for _ in range(self.random.randint(least, most)):
                    words += self.expand(inner)
            elif part in FAMILIES:
                words.append(self.key_of(part))
            elif part.islower():
                word = getattr(self, part)()
                words += word if isinstance(word, list) else [word]
            else:
                words.append(part)
        return words

    def garble(self, command):
        """One mistake of the kind that a caller makes, or a harmless change of case."""
        at = self.random.randrange(len(command))
        mistake = self.random.randrange(4)
        if mistake == 0:
            return command[: at + 1]
        if mistake == 1:
            return [*command, self.pick("BOGUS", "", "COUNT", "LIMIT", "WITHSCORES")]
        if mistake == 2 and at > 0 and not isinstance(command[at], KeyName):
            return [*command[:at], "BOGUS", *command[at + 1 :]]
        return [word.lower() if type(word) is str else word for word in command]

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def mostly(self, usual, rare):
        return self.random.choice(rare) if self.chance(0.1) else usual

    # Keys. Most have the type that their name suggests.

    def key_of(self, family):
        # LCS is quadratic, so nothing but SET writes to the keys that it reads.
        if family == "text":
            return KeyName(f"text:{self.random.randrange(3)}")
        return self.key() if self.chance(0.04) else KeyName(f"{family}:{self.random.randrange(4)}")

    def key(self):
        family = self.pick(*(family for family in FAMILIES if family != "text"))
        return KeyName(f"{family}:{self.random.randrange(4)}")

    def twins(self):
        family = self.key().partition(":")[0]
        return [self.key_of(family), self.key_of(family)]

    def sortable(self):
        return self.key_of(self.pick("list", "set", "zset"))

    def sketch(self):
        # Redis caches the count inside the string, so string commands keep away from these.
        return KeyName(f"sketch:{self.random.randrange(3)}")

    def lex(self):
        return KeyName("lex:0")

    def geo(self):
        return KeyName(f"geo:{self.random.randrange(3)}")

    def geo_source(self):
        return self.mostly(self.geo(), [self.sketch(), KeyName("missing")])

    def distances(self):
        return KeyName("distances:0")

    def counted_pairs(self):
        words = self.command("{str value}")
        return [self.mostly(len(words) // 2, [0, -1, len(words) + 9, "x"]), *words]

    def counted(self, *families):
        keys = [self.key_of(self.pick(*families)) for _ in range(self.random.randint(1, 3))]
        return [self.mostly(len(keys), [0, -1, len(keys) + 9, "x"]), *keys]

    def lists(self):
        return self.counted("list")

    def sets(self):
        return self.counted("set")

    def zsets(self):
        return self.counted("zset", "zset", "set")

    def weighted(self):
        words = self.zsets()
        if self.chance(0.5):
            words += ["WEIGHTS", *(self.mostly(self.few(), ["0.5", "x"]) for _ in words[1:])]
        return words

    def db(self):
        return self.mostly(self.random.randrange(DATABASES_USED), [-1, 16, "x", 2**40])

    def pattern(self):
        return self.pick("*", "s*", "*:[01]", "?", "[^a-c]*", "*1*", "l?st:\\2", "str:1", "[", "")

    def lookup(self):
        return self.pick("counter:*", "counter:*", "hash:*->a", "str:*", "hash:*->", "list:*")

    # Values.

    def member(self):
        return self.pick(*MEMBERS)

    def digit(self):
        return self.random.randrange(5)

    def value(self):
        if self.chance(0.5):
            return self.member()
        # Redis's SORT ALPHA compares up to a NUL, so values must differ before their first.
        size = self.mostly(self.random.randrange(24), [300, 5000, 70000])
        return self.random.randbytes(size).replace(b"\0", b"\1", 1)

    def letters(self):
        return "".join(self.random.choices("abc", k=self.random.randrange(30)))

    def crowd(self):
        """Enough elements to leave a compact encoding, in either server."""
        size = self.mostly(self.random.randrange(1, 40), [150, 600, 2000])
        return [self.random.randrange(-3000, 3000) for _ in range(size)]

    def pairs(self):
        return [word for number in self.crowd() for word in (self.random.randrange(200), number)]

    def side(self):
        return self.pick("LEFT", "RIGHT")

    def test(self):
        digest = self.pick("e6c632b61e964e1f", "E6C632B61E964E1F", "0" * 16, "e6c6")  # of "a"
        if self.chance(0.5):
            return [self.pick("IFDEQ", "IFDNE"), digest]
        return [self.pick("IFEQ", "IFNE"), self.member()]

    # Places. No two are alike, because Redis leaves the order of equal distances open.

    def sound_place(self):
        longitude, latitude = self.pick(*REGIONS)
        spread = self.pick(0.01, 0.1, 2, 2, 60)
        longitude = (longitude + self.random.uniform(-spread, spread) + 180) % 360 - 180
        latitude = self.random.uniform(max(latitude - spread, -85), min(latitude + spread, 85))
        return [repr(longitude), repr(latitude)]

    def place(self):
        return self.mostly(self.sound_place(), [[181, 0], [0, "85.06"], ["x", 0], [0, "-inf"]])

    def places(self):
        return [word for number in self.crowd() for word in (*self.sound_place(), number)]

    def unit(self):
        return self.mostly(self.pick(*METRES), ["YD", ""])

    def lengths(self, count):
        unit = self.unit()
        metres = [10 ** self.random.uniform(2.5, 7.5) for _ in range(count)]
        sizes = [self.mostly(repr(m / METRES.get(unit, 1)), [0, -1, "x"]) for m in metres]
        return [*sizes, unit]

    def reach(self):
        return self.lengths(1)

    def area(self):
        shape = ["BYRADIUS", *self.reach()] if self.chance(0.5) else ["BYBOX", *self.lengths(2)]
        return [*self.command("(FROMMEMBER member|FROMLONLAT place)"), *shape]

    def ranking(self):
        return self.command("[ASC|DESC] [COUNT count [ANY]]")

    def radius_options(self):
        return self.command("[{WITHCOORD|WITHDIST|WITHHASH}] [STORE geo|STOREDIST distances]")

    # Numbers.

    def few(self):
        return self.random.randint(-3, 6)

    def integer(self):
        return self.mostly(self.few(), [*NOT_INTEGERS, *EDGE_INTEGERS, -(2**63)])

    def count(self):
        return self.mostly(self.random.randint(-1, 4), [*NOT_INTEGERS, 1000, -1000, INT64_MAX])

    def index(self):
        usual = self.pick(0, -1, self.few(), self.few(), self.random.randint(-99, 99))
        return self.mostly(usual, [*NOT_INTEGERS, *EDGE_INTEGERS, 4096, 65536])

    def real(self):
        usual = self.pick(self.few(), "0.5", "-1.25", "0.1", "3.0e3", "1e-5", ".5", "5.")
        return self.mostly(usual, [*NOT_REALS, "inf", "-inf", "1e30", "0x10", "+2"])

    def score(self):
        # Sums of these are exact, so the order in which a union adds them does not show.
        usual = self.pick(self.few(), self.few(), "0.5", "-1.25", "3e3")
        return self.mostly(usual, [*NOT_REALS, "inf", "-inf", "+inf"])

    def bound(self):
        usual = self.pick("-inf", "+inf", self.few(), f"({self.few()}", "0.5", 100)
        return self.mostly(usual, ["x", "nan", "(x", "[1", "(inf"])

    def lex_bound(self):
        return self.mostly(self.pick("-", "+", "[a", "(a", "[d", "(1", "[", "(z"), ["a", "", "+a"])

    def timeout(self):
        return self.mostly("0.002", ["-1", "x", ""])

    def offset(self):
        return self.mostly(self.random.randrange(40), [-1, 4090, 70000, 2**29 + 1, 2**62, "x"])

    def bit(self):
        return self.mostly(self.random.randrange(2), [2, -1, "x"])

    def bit_offset(self):
        return self.mostly(self.random.randrange(200), [-1, 33000, 600000, 2**32, "x", "#1"])

    def field_at(self):
        width = self.pick(1, 2, 5, 8, 13, 16, 32, 33, 63, 64)
        kind = self.mostly(f"{self.pick('i', 'u')}{width}", ["i0", "i65", "x8", "u", "I8"])
        return [kind, self.pick(self.bit_offset(), f"#{self.few()}")]

    def field_value(self):
        usual = self.pick(self.few(), 127, -128, 255, 65535, self.random.getrandbits(40))
        return self.mostly(usual, ["x", INT64_MAX, 2**62, -(2**62), 2**63])

    def overflow(self):
        return ["OVERFLOW", self.pick("WRAP", "SAT", "FAIL")]

    def duration(self, per_second):
        self.deadlines += 1
        days = 1 + self.deadlines * 7919 % 20011
        return self.mostly(days * 86400 * per_second, [0, -1, "x", INT64_MAX, -(2**63)])

    def seconds(self):
        return self.duration(1)

    def millis(self):
        return self.duration(1000)

    # SET gives Redis a key that DBSIZE counts for a moment even if its deadline is past.
    def future(self):
        return self.mostly(9_000_000_000 + self.few() * 86400, [0, -1, "x", INT64_MAX])

    def future_millis(self):
        return self.mostly(9_000_000_000_500 + self.few() * 86400_000, [0, -1, "x", 2**62])

    def at(self):
        return self.mostly(self.future(), [1])

    def at_millis(self):
        return self.mostly(self.future_millis(), [1])

"""The templates of the stream commands, and the words that only they use.

No id comes from a clock. An idle time is a few moments, or weeks, and a least idle time is zero
or in between. Both servers trim in runs of one entry, so ~ leaves nothing open. That does not hold
for a stream that Redis has restored, so only a key of its own is trimmed with ~.
"""

STREAMS = """
    XADD stream new_id {member value}
    XADD stream new_id member member
    XADD stream new_id member member
    XADD stream [NOMKSTREAM] [references] [trimming] (new_id|new_id|entry_id) {member member}
    XTRIM stream (trimming|trimming [references]|{LIMIT count|trimming})
    XADD capped [rough_trimming] new_id member member
    (XTRIM capped rough_trimming|XADD capped new_id member member)
    XDEL stream {entry_id}
    (XDELEX stream|XACKDEL stream group) [references] counted_ids
    XSETID stream (new_id|entry_id) [ENTRIESADDED many] [MAXDELETEDID entry_id]
    (XLEN stream|XRANGE stream low_id high_id [COUNT count])
    XREVRANGE stream high_id low_id [COUNT count]
    XREAD [COUNT count] [BLOCK pause] STREAMS readings
    XGROUP CREATE stream group position [MKSTREAM] [ENTRIESREAD entries_read]
    XGROUP (SETID stream group position [ENTRIESREAD entries_read]|CREATE stream group 0)
    XGROUP (CREATECONSUMER|CREATECONSUMER|DELCONSUMER) stream group consumer
    (XGROUP DESTROY stream group|XINFO CONSUMERS stream group|XINFO GROUPS stream)
    XREADGROUP GROUP group consumer [COUNT count] [BLOCK pause] [NOACK] STREAMS deliveries
    XREADGROUP GROUP group consumer [COUNT count] STREAMS deliveries
    XREADGROUP GROUP group consumer STREAMS stream >
    XACK stream group {entry_id}
    XPENDING stream group [[IDLE least_idle] low_id high_id count [consumer]]
    XCLAIM stream group consumer least_idle {entry_id} [{claim_option}]
    XAUTOCLAIM stream group consumer least_idle low_id [COUNT count] [JUSTID]
    XINFO STREAM stream [FULL [COUNT count]]
"""

LARGEST = 2**64 - 1
NOT_IDS = ["", "x", "1-", "-1", "1-2-3", "1-x", "1.5", "(", "1-*", 2**64, "$", ">", "-", "+"]
DAY = 86_400_000


class StreamWords:
    """A part of grammar.Words."""

    stream_millis = 100

    def group(self):
        return self.mostly("g", ["g2", "g2", "", "g" * 5000])

    def consumer(self):
        return self.mostly(self.pick("alice", "bob"), ["", b"\xff", "c" * 5000])

    def new_id(self):
        self.stream_millis += self.random.randrange(2)
        usual = f"{self.stream_millis}-{self.pick('*', '*', '*', 0, 1)}"
        return self.mostly(usual, [self.stream_millis, "0-0", "0-*", "1-2-*", "-*"])

    def entry_id(self):
        millis = self.stream_millis - self.random.randrange(self.pick(4, 12, 40))
        usual = self.pick(millis, f"{millis}-0", f"{millis}-1")
        return self.mostly(usual, [*NOT_IDS, 0, "0-1", f"+0{millis}-00", f"7-{LARGEST}"])

    def counted_ids(self):
        ids = self.command("{entry_id}")
        return ["IDS", self.mostly(len(ids), [0, len(ids) + 1, 1, "x"]), *ids]

    def low_id(self):
        usual = self.pick("-", "-", 0, self.entry_id(), f"({self.entry_id()}")
        return self.mostly(usual, ["+", f"({LARGEST}-{LARGEST}", f"({LARGEST}"])

    def high_id(self):
        usual = self.pick("+", "+", LARGEST, self.entry_id(), f"({self.entry_id()}")
        return self.mostly(usual, ["-", "(0-0", "(0"])

    def position(self):
        return self.pick(0, "$", self.entry_id())

    def many(self):
        return self.mostly(self.random.randrange(60), [-1, "x", 2**40])

    def entries_read(self):
        return self.mostly(self.pick(-1, 0), [-2, "x"])  # Redis 8 caps a greater one

    def capped(self):
        return "capped:0"

    def trimming(self):
        return self.command("(MAXLEN [=] many|MINID [=] entry_id)")

    def rough_trimming(self):
        return self.command("(MAXLEN ~ few|MINID ~ entry_id) [LIMIT count]")

    def references(self):
        return self.pick("KEEPREF", "DELREF", "ACKED")

    def pause(self):
        return self.mostly(1, [-1, "x", "0.5"])

    def streams_with(self, *usual):
        keys = [self.key_of("stream") for _ in range(self.pick(1, 1, 1, 2, 3))]
        return [*keys, *(self.pick(*usual, self.entry_id()) for _ in keys)]

    def readings(self):
        return self.streams_with(0, "$", "+")

    def deliveries(self):
        return self.streams_with(0, ">", ">")

    def least_idle(self):
        return self.mostly(self.pick(0, 0, 10 * DAY), [-1, "x"])

    def claim_option(self):
        return self.pick(
            "FORCE",
            "JUSTID",
            ["IDLE", self.mostly(20 * DAY, [-5, "x", 2**62])],
            ["TIME", self.mostly(5, [-5, "x", 2**62])],
            ["RETRYCOUNT", self.count()],
            ["LASTID", self.entry_id()],
        )

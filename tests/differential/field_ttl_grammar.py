"""The templates of the commands on fields' TTLs, and the words that only they use."""

FIELD_TTLS = """
    (HEXPIRE hash seconds|HPEXPIRE hash millis) [NX|XX|GT|LT] fields
    (HEXPIRE hash seconds|HPEXPIRE hash millis) many_fields
    (HEXPIREAT hash at|HPEXPIREAT hash at_millis) [NX|XX|GT|LT] fields
    HEXPIRE hash seconds fields (NX|XX|GT|LT)
    (HTTL|HPTTL|HEXPIRETIME|HPEXPIRETIME) hash fields
    (HPERSIST|HGETDEL) hash fields
    HGETEX hash [field_ttl|PERSIST] fields
    HGETEX hash fields {field_ttl|PERSIST|KEEPTTL|fields}
    HSETEX hash [FNX|FXX] [field_ttl|field_ttl|KEEPTTL] field_values
    HSETEX hash field_values {field_ttl|KEEPTTL|PERSIST|FNX|FXX}
"""


class FieldTtlWords:
    """A part of grammar.Words."""

    def counted_fields(self, words, width):
        count = len(words) // width
        return ["FIELDS", self.mostly(count, [0, -1, count + 9, "x"]), *words]

    def fields(self):
        return self.counted_fields(self.command("{member}"), 1)

    def many_fields(self):
        return self.counted_fields([number % 200 for number in self.crowd()] or [0], 1)

    def field_values(self):
        return self.counted_fields(self.command("({member value}|{member integer}|pairs)"), 2)

    def field_ttl(self):
        return self.command("(EX seconds|PX millis|EXAT at|PXAT at_millis)")

// The commands that delete a string only if it has a certain value, as a lock's owner does, and
// DIGEST, which gives a short stand-in for that value. DELEX is Redis's, and DELIFEQ is Valkey's.
#include "server/commands/strings/value_condition.h"

namespace dewar::server {
namespace {

void erase_and_reply(Context& c, const storage::Key& key) {
  const bool erased = c.txn().erase(c.db, key);
  if (erased) {
    c.replicate_instead({"DEL", key.name});
    c.changed(key, Event::Generic, "del");
  }
  c.reply.integer(erased ? 1 : 0);
}

void delex(Context& c) {
  const storage::Key key = c.key(1);
  if (c.args.size() == 2) return erase_and_reply(c, key);
  if (c.args.size() != 4) return c.arity_error();
  const storage::Item item = c.find(key, storage::Touch::Write);
  if (!item) return c.reply.integer(0);
  if (item.type != storage::Type::String) {
    return c.reply.error("ERR Key should be of string type if conditions are specified");
  }
  const auto condition = ValueCondition::at(c, 2);
  if (!condition) return c.reply.error("ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE");
  if (const auto holds = condition->holds_for(c, item)) {
    *holds ? erase_and_reply(c, key) : c.reply.integer(0);
  }
}

void delifeq(Context& c) {
  const storage::Key key = c.key(1);
  const storage::Item item = c.find(key, storage::Touch::Write);
  if (c.wrong_type(item, storage::Type::String)) return;
  const bool equal = ValueCondition{.operand = c.args[2]}.holds_for(c, item) == true;
  equal ? erase_and_reply(c, key) : c.reply.integer(0);
}

void digest(Context& c) {
  const storage::Item item = c.find(c.key(1));
  if (c.wrong_type(item, storage::Type::String)) return;
  item ? c.reply.bulk(string_digest(c, item)) : c.reply.null();
}

// As in Redis, a condition needs no right to read.
KeyFlags flags_of_delex(Args args) {
  const bool has_condition = args.size() > 2 && equals_ignoring_case(args[2].substr(0, 2), "if");
  return has_condition ? kDeletesFrom : kRemoves;
}

constexpr CommandSpec kValueConditionCommands[] = {
    {"delex", delex, -2, kWrite | kFast, kOneKey.with(flags_of_delex), Group::String, "8.4.0",
     "key [IFEQ ifeq-value | IFNE ifne-value | IFDEQ ifdeq-digest | IFDNE ifdne-digest]",
     "Deletes a key, or a string only if its value passes a test."},
    {"delifeq", delifeq, 3, kWrite | kFast, kOneKey.with(kRemoves), Group::String, "9.0.0",
     "key value", "Deletes a string only if it has this value. It comes from Valkey."},
    {"digest", digest, 2, kReadOnly | kFast, kOneKey, Group::String, "8.4.0", "key",
     "Gives the XXH3 hash of a string, for IFDEQ and IFDNE."},
};

}  // namespace

CommandFamily value_condition_commands() { return kValueConditionCommands; }

}  // namespace dewar::server

#include <string>
#include <unordered_set>

#include "server/commands/common/string_access.h"
#include "server/config/settings.h"
#include "server/rdb/payload.h"
#include "server/rdb/stream.h"
#include "storage/types/hash.h"
#include "storage/types/list.h"
#include "storage/types/set.h"
#include "storage/types/sorted_set.h"

namespace dewar::server {
namespace dump_family {
namespace {

using rdb::Kind;
using rdb::Outcome;
using storage::Hash;
using storage::Item;
using storage::Key;
using storage::List;
using storage::Millis;
using storage::Set;
using storage::SortedSet;
using storage::Touch;
using storage::Type;

// Writes the entries of any collection to the encoder.
struct EntryEncoder {
  void operator()(std::string_view element) const { out.text(element); }
  void operator()(std::string_view field, std::string_view value) const {
    out.text(field);
    out.text(value);
  }
  void operator()(std::string_view member, double score) const {
    out.text(member);
    out.score(score);
  }

  rdb::Encoder& out;
};

template <class Collection>
void dump_collection(Context& c, const Item& item, Kind kind) {
  const auto& collection = c.txn().view<Collection>(item);
  rdb::Encoder out(kind, collection.size());
  collection.for_each(EntryEncoder{out});
  c.reply.bulk(std::move(out).finish());
}

rdb::Dialect dialect_of(const Context& c) {
  return c.settings().dump_dialect == DumpDialect::Valkey ? rdb::Dialect::Valkey
                                                          : rdb::Dialect::Redis;
}

void dump_hash(Context& c, const Item& item) {
  const auto& hash = c.txn().view<Hash>(item);
  if (!hash.has_deadlines()) return dump_collection<Hash>(c, item, Kind::Hash);
  Millis earliest = storage::kLatestFieldDeadline;
  hash.for_each_with_deadline([&](std::string_view, std::string_view, Millis deadline) {
    if (deadline != storage::kNoExpiry) earliest = std::min(earliest, deadline);
  });
  rdb::Encoder out = rdb::Encoder::hash_with_deadlines(dialect_of(c), hash.size(), earliest);
  hash.for_each_with_deadline([&](std::string_view field, std::string_view value, Millis deadline) {
    out.field(field, value, deadline);
  });
  c.reply.bulk(std::move(out).finish());
}

void dump(Context& c) {
  const Item item = c.find(c.key(1));
  switch (item.type) {
    case Type::None: return c.reply.null();
    case Type::List: return dump_collection<List>(c, item, Kind::List);
    case Type::Set: return dump_collection<Set>(c, item, Kind::Set);
    case Type::SortedSet: return dump_collection<SortedSet>(c, item, Kind::SortedSet);
    case Type::Hash: return dump_hash(c, item);
    case Type::String: break;
    case Type::Stream:
      return c.reply.bulk(rdb::encode_stream(c.txn().view<storage::Stream>(item), dialect_of(c)));
  }
  rdb::Encoder out(Kind::String);
  out.text(copy_string(c, item));
  c.reply.bulk(std::move(out).finish());
}

// Returns false if the entry is a duplicate.
bool insert(storage::Object& object, const rdb::Sink::Entry& entry) {
  switch (object.type()) {
    case Type::Set: return static_cast<Set&>(object).add(entry.text);
    case Type::SortedSet: return !static_cast<SortedSet&>(object).set(entry.text, entry.score);
    case Type::Hash: return static_cast<Hash&>(object).set(entry.text, entry.value);
    default: static_cast<List&>(object).push_back(entry.text); return true;
  }
}

// One command of a transaction cannot undo just its own writes. So a payload is first decoded into
// this sink, which only checks it.
class Rehearsal final : public rdb::Sink {
 public:
  void begin(Kind kind) override {
    distinct_ = kind == Kind::Set || kind == Kind::SortedSet || kind == Kind::Hash;
  }
  bool add(const Entry& entry) override {
    bytes_ += entry.text.size() + entry.value.size();
    latest_ = std::max(latest_, entry.deadline != 0 ? entry.deadline : INT64_MAX);
    has_deadlines_ |= entry.deadline != 0;
    return !distinct_ || seen_.emplace(entry.text).second;
  }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  [[nodiscard]] bool has_deadlines() const { return has_deadlines_; }
  // Whether it is a hash all of whose fields have expired.
  [[nodiscard]] bool is_over(Millis now) const { return has_deadlines_ && latest_ < now; }

 private:
  bool distinct_ = false;
  bool has_deadlines_ = false;
  Millis latest_ = 0;
  std::uint64_t bytes_ = 0;
  std::unordered_set<std::string, storage::MemberHasher> seen_;
};

class Restorer final : public rdb::Sink {
 public:
  Restorer(Context& c, const Key& key, Millis expiry) : c_(c), key_(key), expiry_(expiry) {}

  void begin(Kind kind) override {
    switch (kind) {
      case Kind::String: break;
      case Kind::List: return create<List>();
      case Kind::Set: return create<Set>();
      case Kind::SortedSet: return create<SortedSet>();
      case Kind::Hash: return create<Hash>();
      case Kind::Stream: return create<storage::Stream>();
    }
  }

  storage::Stream* stream() override { return static_cast<storage::Stream*>(object_); }

  bool add(const Entry& entry) override {
    if (object_ != nullptr) return insert(*object_, entry);
    c_.txn().put(c_.db, key_, entry.text, expiry_);
    return true;
  }

 private:
  template <class Collection>
  void create() {
    object_ = &c_.txn().create<Collection>(c_.db, key_, expiry_);
  }

  Context& c_;
  Key key_;
  Millis expiry_;
  storage::Object* object_ = nullptr;
};

// Valkey allows later deadlines than a field may have here, and those become the latest.
class ExpiringHashRestorer final : public rdb::Sink {
 public:
  ExpiringHashRestorer(Context& c, const Key& key, Millis expiry)
      : hash_(c.txn().create<storage::ExpiringHash>(c.db, key, expiry)),
        now_(c.txn().expiry_clock()) {}

  void begin(Kind /*kind*/) override {}
  bool add(const Entry& entry) override {
    if (entry.deadline != 0 && entry.deadline < now_) return true;
    return hash_.set_with_deadline(entry.text, entry.value,
                                   std::min(entry.deadline, storage::kLatestFieldDeadline));
  }

 private:
  storage::ExpiringHash& hash_;
  Millis now_;
};

std::string_view refusal(Outcome outcome) {
  switch (outcome) {
    case Outcome::BadChecksum: return "ERR DUMP payload version or checksum are wrong";
    case Outcome::UnknownType:
      return "ERR Bad data format: not a string, list, set, sorted set, hash or stream in a known "
             "encoding";
    case Outcome::TooLarge: return errors::describe(storage::Status::TooLarge);
    default: return "ERR Bad data format";
  }
}

struct RestoreOptions {
  bool replace = false;
  bool absolute = false;
};

// IDLETIME and FREQ, which exclude each other, are checked and then have no effect.
std::optional<RestoreOptions> parse_options(Context& c) {
  RestoreOptions options;
  std::string_view hint;
  for (std::size_t i = 4; i < c.args.size(); ++i) {
    const bool idle = c.is(i, "idletime");
    if (c.is(i, "replace")) {
      options.replace = true;
    } else if (c.is(i, "absttl")) {
      options.absolute = true;
    } else if ((idle || c.is(i, "freq")) && i + 1 < c.args.size() &&
               (hint.empty() || c.is(i, hint))) {
      hint = c.args[i];
      const auto value = c.integer(++i);
      if (!value) return std::nullopt;
      if (*value < 0 || (!idle && *value > 255)) {
        c.reply.error(idle ? "ERR Invalid IDLETIME value, must be >= 0"
                           : "ERR Invalid FREQ value, must be >= 0 and <= 255");
        return std::nullopt;
      }
    } else {
      c.syntax_error();
      return std::nullopt;
    }
  }
  return options;
}

// A replica may not know the format of the payload that was given.
void replicate_restored(Context& c, const Key& key) {
  if (c.replicate_instead() == nullptr) return;
  c.txn().end_command();
  const Item item = c.find(key, Touch::None);
  if (item.type != Type::Stream) return c.replicate_value(key);
  c.replicate_instead({"RESTORE", key.name, std::to_string(item.expiry),
                       rdb::encode_stream(c.txn().view<storage::Stream>(item), rdb::Dialect::Redis),
                       "REPLACE", "ABSTTL"});
}

void restore(Context& c) {
  const auto options = parse_options(c);
  if (!options) return;
  const Key key = c.key(1);
  if (!options->replace && c.find(key, Touch::Write)) {
    return c.reply.error("BUSYKEY Target key name already exists.");
  }
  const auto ttl = c.integer(2);
  if (!ttl) return;
  if (*ttl < 0) return c.reply.error("ERR Invalid TTL value, must be >= 0");
  const auto expiry = *ttl == 0 ? storage::kNoExpiry
                                : parse_deadline(c, 2, options->absolute ? kAtMilli : kInMillis, 1);
  if (!expiry) return;

  const auto read_into = [&c](auto&& sink) {
    return rdb::decode(c.args[3], c.settings().pool_size, sink);
  };
  Rehearsal rehearsal;
  if (const Outcome checked = read_into(rehearsal); checked != Outcome::Ok) {
    return c.reply.error(refusal(checked));
  }
  const Millis now = c.txn().expiry_clock();
  if ((*expiry != storage::kNoExpiry && *expiry <= now) || rehearsal.is_over(now)) {
    c.replicate_instead({"DEL", key.name});
    if (c.txn().erase(c.db, key)) c.changed(key, Event::Generic, "del");
    return c.reply.ok();
  }
  c.txn().expect(rehearsal.bytes());
  const Outcome outcome = rehearsal.has_deadlines()
                              ? read_into(ExpiringHashRestorer(c, key, *expiry))
                              : read_into(Restorer(c, key, *expiry));
  if (outcome != Outcome::Ok) return c.fail(refusal(outcome));
  c.created(key);
  c.changed(key, Event::Generic, "restore");
  replicate_restored(c, key);
  c.reply.ok();
}

constexpr CommandSpec kCommands[] = {
    {"dump", dump, 2, kReadOnly, kOneKey, Group::Generic, "2.6.0", "key",
     "Serialises a value for RESTORE, here or in Redis or Valkey."},
    {"restore", restore, -4, kWrite | kDenyOom | kDangerous, kOneKey.with(kOverwrites),
     Group::Generic, "2.6.0",
     "key ttl serialized-value [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ frequency]",
     "Stores a value that DUMP serialised."},
};

}  // namespace
}  // namespace dump_family

CommandFamily dump_commands() { return dump_family::kCommands; }

}  // namespace dewar::server

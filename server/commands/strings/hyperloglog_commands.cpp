#include "server/commands/common/string_access.h"
#include "server/commands/strings/hyperloglog.h"

namespace dewar::server {
namespace hyperloglog_family {
namespace {

using storage::Item;
using storage::Key;
using storage::Touch;

// The item must exist. If it is not a sketch, this replies with an error and returns nothing.
std::optional<hll::Header> read_header(Context& c, const Item& item) {
  if (c.wrong_type(item, storage::Type::String)) return std::nullopt;
  const std::size_t size = c.txn().string_size(item);
  std::array<char, hll::kHeaderBytes> bytes{};
  if (size >= bytes.size()) c.txn().read(item, 0, bytes);
  const auto header = hll::Header::parse(bytes, size);
  if (!header) c.reply.error("WRONGTYPE Key is not a valid HyperLogLog string value.");
  return header;
}

// A missing key is an empty sketch. For any value that is not a valid sketch, this replies with an
// error and returns false.
bool merge_into(Context& c, const Item& item, hll::Sketch& sketch) {
  if (!item) return true;
  if (!read_header(c, item)) return false;
  if (sketch.merge(copy_string(c, item))) return true;
  c.reply.error("INVALIDOBJ Corrupted HLL object detected");
  return false;
}

// Writes only the registers that increase, and returns whether any did.
bool add_in_place(Context& c, const Key& key, Item item, const hll::Header& header) {
  bool raised = false;
  for (const std::string_view element : c.args.subspan(2)) {
    const hll::Observation seen = hll::observe(element);
    hll::DenseCell cell(seen.index);
    c.txn().read(item, cell.offset, {cell.bytes.data(), cell.size});
    if (!cell.raise(seen.rank)) continue;
    c.txn().write_at(c.db, key, cell.offset, {cell.bytes.data(), cell.size});
    raised = true;
    item = c.find(key, Touch::None);
    if (!item || c.txn().status() != storage::Status::Ok) return true;
  }
  if (raised && !header.stale()) {
    const char flag = hll::stale_flag_byte(header);
    c.txn().write_at(c.db, key, hll::kStaleFlagOffset, {&flag, 1});
  }
  return raised;
}

void pfadd(Context& c) {
  // A change costs some ten bytes in the pool, so past this many it is cheaper to rewrite.
  constexpr std::size_t kMaxElementsInPlace = 512;
  const Key key = c.key(1);
  const Item item = c.find(key, Touch::Write);
  const auto header = item ? read_header(c, item) : hll::Header{};
  if (!header) return;

  bool changed = !item;
  if (header->dense && c.args.size() - 2 <= kMaxElementsInPlace) {
    changed = add_in_place(c, key, item, *header);
  } else {
    hll::Sketch sketch;
    if (!merge_into(c, item, sketch)) return;
    for (const std::string_view element : c.args.subspan(2)) {
      changed |= sketch.raise(hll::observe(element));
    }
    if (changed) put_string(c, key, sketch.encode(), item.expiry);
  }
  if (changed) c.changed(key, Event::String, "pfadd");
  c.reply.integer(changed ? 1 : 0);
}

// PFCOUNT uses a count that Redis has cached in the sketch. It never stores one itself, so that it
// works on a full pool.
void pfcount(Context& c) {
  hll::Sketch sketch;
  for (std::size_t i = 1; i < c.args.size(); ++i) {
    const Item item = c.find(c.key(i));
    if (item && c.args.size() == 2) {
      const auto header = read_header(c, item);
      if (!header) return;
      if (!header->stale()) return c.reply.integer(header->cache);
    }
    if (!merge_into(c, item, sketch)) return;
  }
  c.reply.integer(sketch.estimate());
}

void pfmerge(Context& c) {
  const Key key = c.key(1);
  const Item target = c.find(key);
  hll::Sketch sketch;
  if (!merge_into(c, target, sketch)) return;
  for (std::size_t i = 2; i < c.args.size(); ++i) {
    if (!merge_into(c, c.find(c.key(i)), sketch)) return;
  }
  put_string(c, key, sketch.encode(), target.expiry);
  c.changed(key, Event::String, "pfadd");
  c.reply.ok();
}

constexpr CommandSpec kCommands[] = {
    {"pfadd", pfadd, -2, kWrite | kDenyOom | kFast, kOneKey.with(kInserts), Group::HyperLogLog,
     "2.8.9", "key [element [element ...]]", "Shows elements to a sketch."},
    {"pfcount", pfcount, -2, kReadOnly | kMayWrite, kAllKeys.with(kKeyReadWrite | kKeyAccess),
     Group::HyperLogLog, "2.8.9", "key [key ...]",
     "Estimates how many distinct elements the sketches have seen between them."},
    {"pfmerge", pfmerge, -2, kWrite | kDenyOom, kAllKeys.with(kInserts | kKeyAccess, kReads),
     Group::HyperLogLog, "2.8.9", "destkey [sourcekey [sourcekey ...]]",
     "Adds to one sketch all that others have seen."},
};

}  // namespace
}  // namespace hyperloglog_family

CommandFamily hyperloglog_commands() { return hyperloglog_family::kCommands; }

}  // namespace dewar::server

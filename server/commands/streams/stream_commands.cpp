// Adding entries to a stream, and removing them.
#include "server/commands/streams/removal.h"
#include "server/commands/streams/replicated.h"

namespace dewar::server {
namespace streams::entry_family {
namespace {

constexpr std::uint64_t kMostEntryBytes = std::uint64_t{1} << 30;
// An entry up to this size counts as no larger than the one that it pushes out.
constexpr std::uint64_t kSmallEntryBytes = 4096;

struct AddRequest {
  Trim trim;
  bool creates = true;
  // The two halves of the id. XADD chooses what is missing.
  std::optional<std::uint64_t> millis;
  std::optional<std::uint64_t> sequence;
  Args fields_and_values;
};

bool parse_new_id(Context& c, std::string_view text, AddRequest& request) {
  if (text == "*") return true;
  const bool open = text.ends_with("-*") && text.find('-') == text.size() - 2;
  const auto id = parse_id(open ? text.substr(0, text.size() - 2) : text);
  if (!id) {
    c.reply.error(kInvalidId);
    return false;
  }
  request.millis = id->millis;
  if (!open) request.sequence = id->sequence;
  return true;
}

std::optional<AddRequest> parse_add(Context& c) {
  AddRequest request;
  std::size_t i = 2;
  for (; i < c.args.size() && c.args[i] != "*"; ++i) {
    const Parsed parsed = parse_trim_option(c, i, request.trim);
    if (parsed == Parsed::Refused) return std::nullopt;
    if (parsed == Parsed::Option) continue;
    if (!c.is(i, "nomkstream")) break;
    request.creates = false;
  }
  if (i < c.args.size() && !parse_new_id(c, c.args[i++], request)) return std::nullopt;
  if (!check_trim(c, request.trim)) return std::nullopt;
  request.fields_and_values = c.args.subspan(i);
  if (request.fields_and_values.empty() || request.fields_and_values.size() % 2 != 0) {
    c.arity_error();
  } else if (request.millis == 0U && request.sequence == 0U) {
    c.reply.error("ERR The ID specified in XADD must be greater than 0-0");
  } else {
    return request;
  }
  return std::nullopt;
}

// Nothing, having answered, if the request allows no id after `last`.
std::optional<StreamId> choose_id(Context& c, const AddRequest& request, StreamId last) {
  const std::optional<StreamId> next = last.next();
  if (!next) {
    c.reply.error("ERR The stream has exhausted the last possible ID, unable to add more items");
    return std::nullopt;
  }
  if (!request.millis) return std::max(*next, {static_cast<std::uint64_t>(c.txn().now()), 0});
  const StreamId id{*request.millis,
                    request.sequence.value_or(*request.millis == last.millis ? next->sequence : 0)};
  if (id > last) return id;
  c.reply.error("ERR The ID specified in XADD is equal or smaller than the target stream top item");
  return std::nullopt;
}

// Whether the stream is at its cap, so that the new entry only takes the place of an old one. Such
// a write may use the pool's reserve, since it needs new room before it can give the old back.
bool replaces_an_entry(const Stream& stream, const Trim& trim, std::uint64_t bytes) {
  if (!trim.wanted() || trim.references == References::Acked) return false;
  const bool at_cap = trim.max_length
                          ? stream.size() >= std::max<std::uint64_t>(*trim.max_length, 1)
                          : count_excess(stream, trim) != 0;
  return at_cap && (bytes <= kSmallEntryBytes || bytes <= 2 * stream.bytes_at(0));
}

void xadd(Context& c) {
  const auto request = parse_add(c);
  if (!request) return;
  std::uint64_t bytes = 0;
  for (const std::string_view text : request->fields_and_values) bytes += text.size();
  if (bytes > kMostEntryBytes) return c.reply.error("ERR Elements are too large to be stored");
  const Key key = c.key(1);
  const Found<Stream> found = c.edit<Stream>(key);
  if (found.refused) return;
  if (!found && !request->creates) return c.reply.null();
  const StreamHistory before = found ? found->history() : StreamHistory{};
  const auto id = choose_id(c, *request, before.last_id);
  if (!id) return;

  if (!found) c.created(key);
  Stream& stream = found ? *found : c.txn().create<Stream>(c.db, key);
  if (found && replaces_an_entry(stream, request->trim, bytes))
    c.txn().set_intent(storage::Intent::Shrink);
  stream.append(before, *id, request->fields_and_values);
  replicate_entry(c, key, *id, request->fields_and_values);
  c.changed(key, Event::Stream, "xadd");
  if (request->trim.wanted()) apply_trim(c, key, stream, request->trim);
  write_id(c.reply, *id);
}

void xtrim(Context& c) {
  Trim trim;
  for (std::size_t i = 2; i < c.args.size(); ++i) {
    const Parsed parsed = parse_trim_option(c, i, trim);
    if (parsed == Parsed::NotAnOption) c.syntax_error();
    if (parsed != Parsed::Option) return;
  }
  if (!check_trim(c, trim)) return;
  const Key key = c.key(1);
  const Found<Stream> stream = c.edit<Stream>(key);
  if (!stream.refused) c.reply.integer(stream ? apply_trim(c, key, *stream, trim) : 0);
}

void xdel(Context& c) {
  const Key key = c.key(1);
  const Found<Stream> stream = c.edit<Stream>(key);
  if (stream.refused) return;
  if (!stream) return c.reply.integer(0);
  const auto ids = id_arguments(c, 2, c.args.size() - 2);
  if (!ids) return;
  std::int64_t deleted = 0;
  for (const StreamId id : *ids) deleted += stream->erase(id) ? 1 : 0;
  if (deleted != 0) c.changed(key, Event::Stream, "xdel");
  c.reply.integer(deleted);
}

struct DeleteRequest {
  std::optional<References> references;
  std::size_t first_id = 0;  // its position
  std::size_t ids = 0;
};

std::optional<DeleteRequest> parse_delete(Context& c, std::size_t first) {
  DeleteRequest request;
  for (std::size_t i = first; i < c.args.size(); ++i) {
    if (c.is(i, "ids") && i + 1 < c.args.size()) {
      const auto count =
          c.integer_in(++i, 1, INT64_MAX, "ERR Number of IDs must be a positive integer");
      if (!count) return std::nullopt;
      request.first_id = i + 1;
      request.ids = *count;
      if (request.ids > c.args.size() - request.first_id) {
        c.reply.error("ERR The `numids` parameter must match the number of arguments");
        return std::nullopt;
      }
      i += request.ids;
    } else if (const auto references = parse_references(c, i); references && !request.references) {
      request.references = references;
    } else {
      c.syntax_error();
      return std::nullopt;
    }
  }
  if (request.ids != 0) return request;
  c.reply.error("ERR IDS option is required");
  return std::nullopt;
}

// XDELEX, and XACKDEL, which deletes only what it acknowledges.
template <bool kAcknowledges>
void delete_by_rule(Context& c) {
  constexpr int kMissing = -1;
  constexpr int kDeleted = 1;
  constexpr int kStillReferenced = 2;
  const Key key = c.key(1);
  const Found<Stream> stream = c.edit<Stream>(key);
  if (stream.refused) return;
  const auto request = parse_delete(c, kAcknowledges ? 3 : 2);
  if (!request) return;
  const auto group = kAcknowledges && stream ? stream->group(c.args[2]) : std::nullopt;
  if (!stream || (kAcknowledges && !group)) {
    c.reply.array(request->ids);
    for (std::size_t i = 0; i < request->ids; ++i) c.reply.integer(kMissing);
    return;
  }
  const auto ids = id_arguments(c, request->first_id, request->ids);
  if (!ids) return;

  ReferenceRule rule(c, key, *stream, request->references.value_or(References::Keep));
  bool acknowledged = false;
  bool deleted = false;
  const auto remove = [&](StreamId id) {
    if (group && !stream->erase_pending(*group, id)) return kMissing;
    if (group) replicate_ack(c, key, *group, id);
    acknowledged = kAcknowledges;
    if (!rule.release(id)) return kStillReferenced;
    const bool erased = stream->erase(id);
    if (erased) replicate_deletion(c, key, id);
    deleted |= erased;
    return erased || kAcknowledges ? kDeleted : kMissing;
  };
  c.reply.array(ids->size());
  for (const StreamId id : *ids) c.reply.integer(remove(id));
  if (deleted) {
    c.changed(key, Event::Stream, "xdel");
  } else if (acknowledged || rule.erased_any()) {
    c.changed_bookkeeping(key);
  }
}

struct SetIdRequest {
  StreamId last_id;
  std::optional<std::uint64_t> added{};
  StreamId max_deleted{};  // 0-0 leaves it as it is
};

std::optional<SetIdRequest> parse_set_id(Context& c) {
  const auto last_id = id_argument(c, 2);
  if (!last_id) return std::nullopt;
  SetIdRequest request{*last_id};
  for (std::size_t i = 3; i < c.args.size(); i += 2) {
    std::string_view error;
    if (i + 1 < c.args.size() && c.is(i, "entriesadded")) {
      const auto added = c.integer(i + 1);
      if (!added) return std::nullopt;
      request.added = added;
      if (*added < 0) error = "ERR entries_added must be positive";
    } else if (i + 1 < c.args.size() && c.is(i, "maxdeletedid")) {
      const auto id = id_argument(c, i + 1);
      if (!id) return std::nullopt;
      request.max_deleted = *id;
      if (*id > *last_id)
        error = "ERR The ID specified in XSETID is smaller than the provided max_deleted_entry_id";
    } else {
      error = errors::kSyntax;
    }
    if (error.empty()) continue;
    c.reply.error(error);
    return std::nullopt;
  }
  return request;
}

void xsetid(Context& c) {
  const auto request = parse_set_id(c);
  if (!request) return;
  const Key key = c.key(1);
  const Found<Stream> stream = c.edit<Stream>(key);
  if (stream.refused) return;
  if (!stream) return c.reply.error(errors::kNoSuchKey);
  const StreamHistory before = stream->history();
  const std::uint64_t size = stream->size();
  if (request->last_id < before.max_deleted) {
    return c.reply.error(
        "ERR The ID specified in XSETID is smaller than current max_deleted_entry_id");
  }
  if (size != 0 && request->last_id < stream->id_at(size - 1)) {
    return c.reply.error(
        "ERR The ID specified in XSETID is smaller than the target stream top item");
  }
  if (request->added.value_or(size) < size) {
    return c.reply.error(
        "ERR The entries_added specified in XSETID is smaller than the target stream length");
  }
  stream->set_history(
      {request->last_id, request->added.value_or(before.added),
       request->max_deleted != StreamId{} ? request->max_deleted : before.max_deleted});
  c.changed_bookkeeping(key, "xsetid");
  c.reply.ok();
}

constexpr CommandSpec kCommands[] = {
    {"xadd", xadd, -5, kWrite | kDenyOom | kFast, kOneKey.with(kUpdates), Group::Stream, "5.0.0",
     "key [NOMKSTREAM] [KEEPREF | DELREF | ACKED] [<MAXLEN | MINID> [= | ~] threshold [LIMIT "
     "count]] <* | id> field value [field value ...]",
     "Appends an entry to a stream, and may trim the stream."},
    {"xtrim", xtrim, -4, kWrite, kOneKey.with(kDeletesFrom), Group::Stream, "5.0.0",
     "key <MAXLEN | MINID> [= | ~] threshold [LIMIT count] [KEEPREF | DELREF | ACKED]",
     "Removes a stream's oldest entries."},
    {"xdel", xdel, -3, kWrite | kFast, kOneKey.with(kDeletesFrom), Group::Stream, "5.0.0",
     "key id [id ...]", "Removes entries from a stream."},
    {"xdelex", delete_by_rule<false>, -5, kWrite | kFast, kOneKey.with(kDeletesFrom), Group::Stream,
     "8.2.0", "key [KEEPREF | DELREF | ACKED] IDS numids id [id ...]",
     "Removes entries, with a choice about those that are pending."},
    {"xackdel", delete_by_rule<true>, -6, kWrite | kFast, kOneKey.with(kUpdates | kKeyDelete),
     Group::Stream, "8.2.0", "key group [KEEPREF | DELREF | ACKED] IDS numids id [id ...]",
     "Acknowledges entries and removes them."},
    {"xsetid", xsetid, -3, kWrite | kDenyOom | kFast, kOneKey.with(kUpdates), Group::Stream,
     "5.0.0", "key last-id [ENTRIESADDED entries-added] [MAXDELETEDID max-deleted-id]",
     "Sets a stream's last id and its counters."},
};

}  // namespace
}  // namespace streams::entry_family

CommandFamily stream_commands() { return streams::entry_family::kCommands; }

}  // namespace dewar::server

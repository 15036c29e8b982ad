#include "server/dispatch/pipeline.h"

#include <cmath>

#include "proto/numbers.h"
#include "server/dispatch/errors.h"
#include "storage/store.h"

namespace dewar::server {
namespace {

// Any other mode gives a command more to do than a shortcut does, such as dropping its reply or
// remembering its key. Admission alone decides what these mean.
constexpr Modes kModesWithShortcuts = kUnauthenticated | kRestricted | kPaused | kReplicationModes;

// A pipeline mostly repeats one command. Names are too short to be worth a call to memcmp.
inline bool is_same_name(std::string_view a, std::string_view b) {
  if (a.size() != b.size() || a.size() < 3) return false;
  bool same = a[0] == b[0] && a[1] == b[1] && a[2] == b[2];
  for (std::size_t i = 3; same && i < a.size(); ++i) same = a[i] == b[i];
  return same;
}

struct KeyRange {
  int first;
  int last;
  int step;
};

// Where the request's keys are, if its row or a script's count of them says so.
KeyRange plain_positions(const Command& command, Args args) {
  const KeyPositions& at = command.keys;
  const auto argc = static_cast<int>(args.size());
  if (at.first != 0)
    return {at.first, std::min(at.last < 0 ? argc + at.last : at.last, argc - 1),
            std::max(at.step, 1)};
  if (!command.has(kScript) || argc < 4) return {1, 0, 1};
  return {3,
          static_cast<int>(
              std::clamp<std::int64_t>(proto::parse_integer(args[2]).value_or(0), 0, argc - 3)) +
              2,
          1};
}

// Guesses from a command's family which member it will use. A wrong guess only wastes a prefetch.
bool guess_member(const Command& command, Args args, storage::MemberLookup& lookup) {
  lookup.at_back = lookup.uses_order = false;
  lookup.score = NAN;
  lookup.member = args.size() > 2 ? args[2] : std::string_view();
  lookup.added_bytes = command.has(kDenyOom) ? lookup.member.size() + args.back().size() : 0;
  switch (command.group) {
    case Group::Hash: lookup.type = storage::Type::Hash; return true;
    case Group::Set: lookup.type = storage::Type::Set; return true;
    case Group::List:
      lookup.type = storage::Type::List;
      lookup.at_back = command.name[command.has(kBlocking) ? 1 : 0] == 'r';
      return true;
    case Group::SortedSet:
      lookup.type = storage::Type::SortedSet;
      lookup.uses_order = command.has(kWrite) || command.name.ends_with("rank");
      if (command.has(kDenyOom) && args.size() >= 4) lookup.member = args.back();
      if (command.name == "zadd" && args.size() >= 4)
        lookup.score = proto::parse_double(args[args.size() - 2]).value_or(NAN);
      return true;
    default: return false;
  }
}

}  // namespace

void ShortcutContext::report_set(std::string_view key, bool created, bool expires) const noexcept {
  if (created) commit_point_.notify(db, key, Event::New, "new");
  commit_point_.key_changed({db, key, Cause::Shortcut, Event::String, "set", &client_});
  if (expires) commit_point_.notify(db, key, Event::Generic, "expire");
  commit_point_.end_commit(&client_);
}

// All the room is reserved first, since nothing may fail once the earlier replies have been queued.
bool ShortcutContext::answer_in_pieces(const storage::Key& key) const {
  LoanTaker* const taker = client_.loan_taker();
  const auto begin = [this](std::size_t size, std::size_t here) {
    // One that is over the limit is to fail as any other reply would.
    const std::uint64_t limit = services_.settings().output_limit_normal.hard;
    reply.begin_bulk(size, limit != 0 && size > limit ? size : here);
  };
  const auto add = [this](std::string_view piece) { reply.raw(piece); };
  const auto lend = [&](storage::Loan& loan) {
    taker->take_loan(reply.since({}), loan);
    reply.truncate({});
  };
  if (taker == nullptr || !session.try_get_pieces(db, key, begin, add, lend)) return false;
  reply.raw("\r\n");
  return true;
}

// Fills in a request whose command is known, and lists what it will use.
void Pipeline::gather(Gathered& gathered, storage::Db db, Request& request) {
  const storage::Session& session = services_.store.session();
  const Command* const command = request.command;
  const Args args = request.args;
  auto& [count, members] = gathered;
  request.shortcut = nullptr;
  request.hashed_position = 0;
  request.awaits_disk = false;
  if (command == nullptr || command->has(kNoKeyspace)) return;
  const KeyRange at = plain_positions(*command, args);
  if (at.first > at.last) return;
  request.shortcut = command->shortcut;
  request.hashed_position = at.first;
  storage::KeyHash hash = request.hash = session.key(args[at.first]).hash;
  if (command->shortcut == nullptr && members < members_.size() &&
      guess_member(*command, args, members_[members])) {
    // One list's ends stay in the cache from each request to the next.
    const bool repeats =
        command->group == Group::List && members > 0 && members_[members - 1].key.hash == hash;
    if (!repeats) members_[members++].key = {hash, db, command->has(kWrite)};
  }
  for (int i = at.first; count < lookups_.size(); hash = session.key(args[i]).hash) {
    lookers_[count] = &request;
    lookups_[count++] = {hash, db, command->has(kWrite | kMayWrite)};
    i += at.step;
    if (i > at.last) break;
  }
}

// Prefetching pays only if several loads overlap.
void Pipeline::prefetch(Gathered gathered) {
  if (gathered.keys < 2 || !services_.store.enter()) return;
  storage::Session& session = services_.store.session();
  session.prefetch({lookups_.data(), gathered.keys});
  if (gathered.members > 1) session.prefetch_members({members_.data(), gathered.members});
}

void Pipeline::prefetch(std::span<const NextRequest> requests) {
  Gathered gathered;
  Request request;
  for (const NextRequest& next : requests) {
    request.args = next.args;
    request.command = services_.server.commands().resolve(next.args);
    gather(gathered, next.client->db, request);
  }
  prefetch(gathered);
}

void Pipeline::prepare(const Client& client, std::span<Request> requests) {
  const CommandTable& commands = services_.server.commands();
  Gathered gathered;
  std::string_view last_name;
  const Command* command = nullptr;
  for (Request& request : requests) {
    const std::string_view name = request.args[0];
    if (!is_same_name(name, last_name)) {
      command = commands.resolve(request.args);
      const bool simple =
          command != nullptr && command->parent == nullptr && command->children.empty();
      last_name = simple ? name : "";
    }
    request.command = command;
    gather(gathered, client.db, request);
  }
  if (services_.store.avoids_disk_waits()) ask_disk(client, requests, gathered.keys);
  // Requests that are not about to run would gain nothing.
  if (gathered.keys > 1 && !client.has(kInMulti) && !services_.shared.users.needs_auth(client))
    prefetch(gathered);
  services_.accounting.restart_clock();
}

// Marks the first request that would have to wait for the disk, and asks for the records of all of
// them, so that those reads overlap.
void Pipeline::ask_disk(const Client& client, std::span<Request> requests, std::size_t lookups) {
  if (services_.shared.users.needs_auth(client)) return;
  const auto mark = [](Request& request) {
    request.awaits_disk = true;
    request.shortcut = nullptr;
  };
  if (services_.server.store().disk_is_behind()) {
    for (Request& request : requests) {
      if (request.command != nullptr && request.command->has(kWrite | kScript | kRunsQueue))
        mark(request);
    }
  }
  if (lookups == 0 || client.has(kInMulti)) return;
  const DiskWatch watch(services_.store, client);
  if (!watch || !services_.store.enter()) return;
  const std::size_t ready = services_.store.session().want_records({lookups_.data(), lookups});
  // One that has been put off before is left to its transaction, which bounds its tries.
  if (ready < lookups && (lookers_[ready] != requests.data() || client.nanos_undone == 0))
    mark(*lookers_[ready]);
}

bool Pipeline::enter_store() {
  if (services_.store.entered()) return true;
  if (!services_.store.enter()) return false;
  if (services_.store.may_wait()) services_.accounting.restart_clock();
  return true;
}

std::size_t Pipeline::take_shortcuts(Client& client, std::span<const Request> requests,
                                     proto::Writer& reply, proto::Writer::Mark enough) {
  const Admission& admission = services_.admission;
  Accounting& accounting = services_.accounting;
  // No shortcut changes a mode. What another worker changes meanwhile races with these requests
  // anyway, since they have all arrived.
  if ((admission.modes(client) & ~kModesWithShortcuts) != 0) return 0;

  const DiskWatch watch(services_.store, client);
  const ShortcutContext context(services_, client, reply);
  std::size_t done = 0;
  proto::Writer::Mark answered = reply.mark();
  // A shortcut that throws has changed nothing, and leaves its request to the handler.
  static_cast<void>(error_from([&] {
    for (const Request& request : requests) {
      if (request.shortcut == nullptr || answered >= enough) return;
      if (admission.check(client, request.command, request.args) != Verdict::Run) return;
      if (done == 0 && !enter_store()) return;
      if (!request.shortcut(context, request.args, request.hash)) return;
      answered = reply.mark();
      ++done;
      accounting.count_changes(request.command->has(kWrite) ? 1 : 0);
      accounting.count_call(client, context.db, *request.command, request.args, accounting.lap());
    }
  }));
  reply.truncate(answered);
  if (done != 0) client.last_command = requests[done - 1].command;
  return done;
}

}  // namespace dewar::server

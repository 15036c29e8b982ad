#include "server/replication/applier.h"

#include "proto/numbers.h"
#include "storage/backlog.h"
#include "storage/base/no_fail.h"

namespace dewar::server::replication {
namespace {

constexpr std::size_t kStepsPerTxn = 32;
constexpr std::size_t kBytesPerTxn = 64 * kKiB;
// A primary's commands are not held to the limits on clients.
constexpr proto::ParseLimits kPrimaryLimits{INT32_MAX, 4 * kGiB};

std::string describe(Args args) {
  std::string text;
  for (const std::string_view word : args.first(std::min<std::size_t>(args.size(), 2))) {
    if (!text.empty()) text += ' ';
    append_quoted(text, word.substr(0, 64));
  }
  return text;
}

[[noreturn]] void refuse(Args args, std::string_view why) {
  throw CannotApply(fmt::format("the command {} cannot be applied: {}", describe(args), why));
}

// A primary has no business with this server's settings or clients. Redis 6 sends SCRIPT LOAD.
bool is_for_replicas(const Command& command) {
  return (command.has(kWrite | kMayWrite | kReadOnly) && !command.has(kScript)) ||
         command.name == "script|load" || command.name == "script|flush";
}

}  // namespace

Applier::Applier(Server& server, Client& client)
    : client_(client), services_(server, server.shared().link_worker(), [] {}) {
  services_.store.session().set_applies_primary();
}

std::size_t Applier::apply(std::string_view input, storage::Visitor<void()> check) {
  // The arguments of an unfinished transaction are views of input that may have moved.
  const auto address = reinterpret_cast<std::uintptr_t>(input.data());
  for (std::size_t i = 0; address != input_address_ && i < args_.size(); ++i) {
    const std::size_t offset = reinterpret_cast<std::uintptr_t>(args_[i].data()) - input_address_;
    args_[i] = input.substr(offset, args_[i].size());
  }
  if (!db_) db_ = storage::Backlog(services_.server.store()).relayed_database();
  services_.refresh_settings();
  static_cast<void>(services_.store.enter());
  ScopeExit leave([this] { static_cast<void>(services_.store.end_batch()); });

  std::size_t applied = 0;
  const auto apply_whole_units = [&] {
    const std::size_t count = std::exchange(whole_steps_, 0);
    if (count == 0) return;
    apply_steps(std::span(steps_).first(count), input, applied, check);
    applied = steps_[count - 1].end;
    const std::size_t args = steps_[count - 1].first_arg + steps_[count - 1].arg_count;
    steps_.erase(steps_.begin(), steps_.begin() + static_cast<std::ptrdiff_t>(count));
    args_.erase(args_.begin(), args_.begin() + static_cast<std::ptrdiff_t>(args));
    for (Step& step : steps_) step.first_arg -= args;
  };
  for (bool more = true; more;) {
    try {
      more = parse_step(input);
    } catch (const LinkError&) {
      apply_whole_units();
      throw;
    }
    const bool enough = steps_.size() >= kStepsPerTxn || parsed_ - applied >= kBytesPerTxn;
    if (!more || (enough && !in_multi_)) apply_whole_units();
  }
  for (Step& step : steps_) step.end -= applied;
  parsed_ -= applied;
  input_address_ = address + applied;
  shrink_if_idle(steps_);
  shrink_if_idle(args_);
  leave.cancel();
  if (!services_.store.end_batch()) throw LinkError("the pool could not be synced");
  return applied;
}

bool Applier::parse_step(std::string_view input) {
  const std::string_view rest = input.substr(parsed_);
  if (rest.empty()) return false;
  if (rest[0] != '*' && rest[0] != '\r' && rest[0] != '\n') {
    throw CannotApply("the primary has sent something that is not a command");
  }
  Step step{.first_arg = args_.size()};
  switch (parser_.parse(rest, kPrimaryLimits, progress_, args_)) {
    case proto::Parse::Incomplete: return false;
    case proto::Parse::Error: throw CannotApply(std::string(parser_.error()));
    case proto::Parse::Complete: break;
  }
  progress_ = {};
  step.arg_count = args_.size() - step.first_arg;
  if (step.arg_count != 0 && rest[0] != '*') {
    throw CannotApply("the primary has sent something that is not a command");
  }
  if (step.arg_count != 0) classify(step);
  step.db = *db_;
  step.ends_unit = !in_multi_;
  step.end = parsed_ += parser_.consumed();
  steps_.push_back(step);
  if (step.ends_unit) whole_steps_ = steps_.size();
  return true;
}

const Command* Applier::resolve(Args args) const {
  const CommandTable& commands = services_.server.commands();
  const Command* const found = commands.resolve(args);
  const Command* const named = found != nullptr && found->parent != nullptr ? found->parent : found;
  if (named != nullptr && named->request_name == named->name) return found;
  // rename-command is for clients.
  const Command* const original = commands.find_original(to_lower(args[0].substr(0, 64)));
  if (original == nullptr || original->children.empty() || args.size() < 2) return original;
  for (const Command& child : original->children) {
    if (equals_ignoring_case(child.name.substr(original->name.size() + 1), args[1])) return &child;
  }
  return nullptr;
}

storage::Db Applier::database(std::uint64_t number) const {
  const std::uint32_t databases = services_.settings().databases;
  if (number < databases) return static_cast<storage::Db>(number);
  throw CannotApply(fmt::format("the primary uses database {}, and the setting databases is {}",
                                number, databases));
}

void Applier::classify(Step& step) {
  const Args args = args_of(step);
  const Command* const command = resolve(args);
  if (command == nullptr || command->has(kUnsupported)) refuse(args, "Dewar has no such command");
  if (!command->accepts(args.size())) refuse(args, "it has the wrong number of arguments");
  if (is_for_replicas(*command)) {
    step.kind = Kind::Run;
    step.command = command;
  } else if (command->name == "select") {
    const std::int64_t db = proto::parse_integer(args[1]).value_or(-1);
    if (db < 0) refuse(args, errors::kBadDb);
    db_ = database(db);
  } else if (command->name == "multi" || command->name == "exec") {
    if (in_multi_ != (command->name == "exec")) refuse(args, "it is out of place");
    in_multi_ = !in_multi_;
  } else if (command->name == "replconf") {
    if (args.size() > 1 && equals_ignoring_case(args[1], "getack")) step.kind = Kind::AskAck;
  } else if (command->name != "ping") {
    refuse(args, "it is not one for a primary to send");
  }
}

// A transaction keeps what it replaces until it commits. So in a full pool, commands that do not
// fit together may still fit one by one.
void Applier::apply_steps(std::span<Step> steps, std::string_view input, std::size_t from,
                          storage::Visitor<void()> check) {
  const std::string error = transact(steps, input.substr(from, steps.back().end - from), check);
  if (error.empty()) return;
  const auto ends_unit = [](const Step& step) { return step.ends_unit; };
  if (std::count_if(steps.begin(), steps.end(), ends_unit) == 1) throw CannotApply(error);
  while (!steps.empty()) {
    const std::size_t count =
        std::find_if(steps.begin(), steps.end(), ends_unit) - steps.begin() + 1;
    apply_steps(steps.first(count), input, from, check);
    from = steps[count - 1].end;
    steps = steps.subspan(count);
  }
}

void Applier::declare(storage::Txn& txn, std::span<Step> steps) {
  bool whole_store = false;
  for (const Step& step : steps) {
    whole_store |= step.kind == Kind::Run && step.command->has(kWholeStore | kScansShards);
  }
  for (const storage::Lookup& key : lookups_) {
    if (!whole_store) txn.declare(key.db, {{}, key.hash});
  }
  if (whole_store || keys_.whole_store) txn.declare_all();
}

std::string Applier::transact(std::span<Step> steps, std::string_view bytes,
                              storage::Visitor<void()> check) {
  storage::Session& session = services_.store.session();
  lookups_.clear();
  keys_.whole_store = false;
  for (Step& step : steps) {
    if (step.kind != Kind::Run) continue;
    const Args args = args_of(step);
    keys_.entries.clear();
    find_keys(*step.command, args, keys_);
    for (const KeyList::Entry& key : keys_.entries) {
      lookups_.push_back({session.key(args[key.position]).hash,
                          key.db == KeyList::kSelectedDb ? step.db : key.db, true});
      if (key.position == 1) step.hash = lookups_.back().hash;
    }
  }
  session.prefetch(std::span(lookups_).first(std::min(lookups_.size(), storage::kMostLookups)));

  Effects& effects = services_.effects;
  ScopeExit on_failure([&] { effects.discard(); });
  Execution execution{services_, executor_, client_};
  storage::Txn txn(session, storage::Intent::Shrink);
  execution.txn = &txn;
  declare(txn, steps);
  for (const Step& step : steps) {
    ack_requested_ |= step.kind == Kind::AskAck;
    if (step.kind != Kind::Run) continue;
    replies_.clear();
    proto::Writer reply(replies_);
    Context c(execution, *step.command, args_of(step), reply, step.db, Context::kInExec);
    if (step.hash != storage::KeyHash{}) c.set_known_hash(1, step.hash);
    // Whatever the primary had room for may use the reserve here.
    executor_.run_nested(c, step.command->flags & ~kDenyOom);
    if (txn.status() == storage::Status::Damaged) throw LinkError("a key is damaged");
    std::string_view error = c.failure();
    if (error.empty() && replies_.view().starts_with('-')) {
      error = replies_.view().substr(1, replies_.size() - 3);
    }
    if (error == errors::kAllocationFailed) throw std::bad_alloc();
    if (txn.status() == storage::Status::NoRoom || txn.status() == storage::Status::TooLarge) {
      return kPoolTooSmall;
    }
    if (!error.empty()) {
      return fmt::format("the command {} cannot be applied: {}", describe(c.args), error);
    }
  }
  if (replies_.capacity() > kMiB) replies_.release();
  if (!bytes.empty()) txn.relay(bytes, steps.back().db);
  check();
  const storage::Status status = txn.commit([this] {
    if (!services_.effects.empty()) services_.effects.apply(client_);
  });
  if (status == storage::Status::SyncFailed) throw LinkError("the pool could not be synced");
  if (status != storage::Status::Ok) return std::string(errors::describe(status));
  on_failure.cancel();
  client_.db = steps.back().db;
  services_.accounting.count_changes(execution.nested_changes);
  if (waiter_service_.has_ready_keys()) waiter_service_.serve_ready_keys();
  return {};
}

void Applier::run_unrecorded(Args command) {
  args_.assign(command.begin(), command.end());
  const ScopeExit forget([this] { args_.clear(); });
  Step step{.kind = Kind::Run, .arg_count = command.size(), .command = resolve(command)};
  static_cast<void>(services_.store.enter());
  const ScopeExit leave([this] { static_cast<void>(services_.store.end_batch()); });
  const std::string error = transact({&step, 1}, {}, [] {});
  if (!error.empty()) throw CannotApply(error);
}

}  // namespace dewar::server::replication

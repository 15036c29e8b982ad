// Random transactions, applied to the store and to the model alike.
#include <fmt/core.h>

#include <set>

#include "storage/upload.h"
#include "tests/crash/random_changes.h"

namespace dewar::test::sim {
namespace {

constexpr std::array kTypeNames{"none", "string", "list", "set", "sorted set", "hash", "stream"};
constexpr Cell kTypes = kTypeNames.size() - 1;
// A string that is edited at more than this length is kept as a log.
constexpr std::size_t kLoggedStringBytes = 512;
// A pool grows no further while it is served. This is enough for a second table.
constexpr std::uint64_t kMostChunks = 72;

class RandomClient final : public Listener, RandomChanges {
 public:
  RandomClient(SimulatedProcess& process, Store& store, unsigned client_id)
      : RandomChanges(process),
        model_(process.model),
        store_(store),
        client_id_(client_id),
        session_(store, this) {}

  void run() {
    while (process_.begin_step(client_id_)) {
      step();
      process_.end_step(client_id_);
    }
  }

 private:
  enum class Verb : std::uint8_t {
    Read,
    Put,
    PutUpload,
    Erase,
    Expire,
    Edit,
    Copy,
    Rename,
    Flush,
    Swap
  };
  struct Command {
    Verb verb;
    Cell cell;
    Cell other;
  };
  // A value that arrives over several steps, with other work between them.
  struct Arrival {
    Arrival(Session& session, Cell to, std::string value)
        : cell(to), text(std::move(value)), upload(session, text.size(), 0) {}

    Cell cell;
    std::string text;
    Upload upload;
    std::size_t arrived = 0;
    bool took_room = false;
  };

  [[nodiscard]] Key key(Cell cell) const { return session_.key(name_of(cell)); }

  // While a transaction has a key, nothing else removes it. So if one that it found expired is
  // reported again, it has rolled back.
  void notice_rollback(std::string_view name) {
    if (!ending_ || !seen_expired_.contains(name[0])) return;
    withdraw();
    process_.reach("expiry after a rollback");
  }

  void withdraw() {
    if (!std::exchange(withdrawn_, true)) model_.withdraw(client_id_);
  }

  void removed_in_txn(Db db, std::string_view name, Removal why) noexcept override {
    seen_expired_.insert(name[0]);
    removed(db, name, why);
  }

  void removed(Db db, std::string_view name, Removal why) noexcept override {
    if (why == Removal::Expired) notice_rollback(name);
    const Cell cell = cell_of(db, name);
    const ValuePtr value = model_.get(client_id_, cell);
    if (!value || why == Removal::Damaged || (why == Removal::Expired && value->expiry == 0) ||
        (why == Removal::Evicted && process_.options.limits.policy == Policy::NoEviction)) {
      return complain(fmt::format("{} was removed for no reason", describe(cell)));
    }
    if (why == Removal::Expired && cell == looking_at_) {
      process_.reach("expiry on use");
      model_.lapse(client_id_, cell);
    } else {
      process_.reach(why == Removal::Expired ? "expiry by a sweep" : "eviction");
      process_.removed(value);
    }
  }

  void fields_expired(Db db, std::string_view name, bool last) noexcept override {
    notice_rollback(name);
    const Cell cell = cell_of(db, name);
    process_.remember_model();
    if (const ValuePtr value = model_.get(client_id_, cell))
      model_.replace(value, without_expired_fields(cell, last));
    process_.reach("fields: expiry by a sweep");
  }

  void fields_expired_in_txn(Db db, std::string_view name, bool last) noexcept override {
    const Cell cell = cell_of(db, name);
    model_.set(client_id_, cell, without_expired_fields(cell, last));
    seen_expired_.insert(name[0]);
    seen_expired_fields_ = true;
    effects_.push_back("fields: expiry on use");
  }

  ValuePtr without_expired_fields(Cell cell, bool last) {
    const ValuePtr value = model_.get(client_id_, cell);
    ValuePtr rest =
        value ? without_fields_before(*value, process_.history.clock.last_read()) : value;
    if (digest_of(rest) == digest_of(value) || last != (rest == nullptr)) {
      complain(fmt::format("fields of {} were removed for no reason", describe(cell)));
    } else if (last) {
      process_.reach("fields: the last expire");
    } else if (value->fields.size() - rest->fields.size() >= kManyFields) {
      process_.reach("fields: many expire at once");
    }
    return rest;
  }

  // Nothing that is read after a failed sync is ever revealed.
  void complain(const std::string& what) {
    if (!process_.sync_failed()) process_.violate(what);
  }

  void step() {
    process_.history.clock.time += one_in(40) ? -100 : static_cast<Millis>(random_.below(12));
    if (store_.syncs_in_background() && one_in(3)) return sync();
    if (one_in(process_.watched() ? 40 : 400)) return grow();
    if (one_in(12)) return maintain();
    if (one_in(arrival_ ? 2 : 50)) return receive();
    if (one_in(6)) return take_shortcut();
    if (!one_in(store_.commits_in_groups() ? 2 : 8)) return transact(false);
    session_.begin_batch();
    const std::uint64_t count = 1 + random_.below(5);
    for (std::uint64_t i = 0; i < count && !process_.sync_failed(); ++i) transact(true);
    if (session_.end_batch() == Status::Ok && grouped_ > 0) process_.acknowledge(client_id_);
    if (std::exchange(grouped_, 0) > 1) process_.reach("group commit");
    grouping_ = false;
  }

  void sync() {
    if (one_in(8)) process_.history.clock.time += 500;
    one_in(2) ? store_.sync_log() : store_.checkpoint();
  }

  void grow() {
    const std::uint64_t size = store_.stats().pool_size + (1 + random_.below(24)) * kTinyChunk / 2;
    if (size > tiny_pool_bytes(kMostChunks)) return;
    try {
      store_.grow(size);
    } catch (const OpenError& error) {
      return complain(error.what());
    }
    store_.set_limits(process_.options.limits);
    process_.reach(fmt::format("growth while serving: {}", process_.mode()));
  }

  void maintain() {
    Limits limits = process_.options.limits;
    if (one_in(3)) limits.max_bytes = (8 + random_.below(24)) * kTinyChunk;
    store_.set_limits(limits);
    model_.set_sweeping(client_id_, true);
    for (unsigned i = one_in(4) ? 12 : 1; i > 0; --i) session_.maintain();
    model_.set_sweeping(client_id_, false);
    store_.set_limits(process_.options.limits);
  }

  // Most keys are in the first database, and a few of them get most of the edits.
  Command draw_command() {
    using enum Verb;
    constexpr std::array kVerbs{Read, Put,  Put,  Put,  Put,  Put,  Erase, Erase,  Expire,
                                Edit, Edit, Edit, Edit, Edit, Edit, Copy,  Rename, Read};
    const Verb verb = !one_in(60) ? kVerbs[random_.below(kVerbs.size())] : one_in(2) ? Flush : Swap;
    const auto draw = [this] {
      return static_cast<Cell>(random_.below(one_in(4) ? kCells : kNames));
    };
    Command command{verb, verb == Edit && !one_in(4) ? draw() % kTypes : draw(), draw()};
    if (verb == Put && command.cell < kTypes && !one_in(4)) command.cell += kTypes;
    while (name_of(command.other) == name_of(command.cell)) command.other = draw();
    return command;
  }

  void take_shortcut() {
    const Cell cell = draw_command().cell;
    session_.begin_batch();
    one_in(4) ? read_by_shortcut(cell) : put_by_shortcut(cell);
    if (session_.end_batch() == Status::Ok && model_.in_flight(client_id_))
      process_.acknowledge(client_id_);
  }

  void read_by_shortcut(Cell cell) {
    std::optional<std::string> seen;
    if (!session_.try_get(db_of(cell), key(cell), [&](std::string_view text) { seen = text; }))
      return;
    const ValuePtr value = model_.get(client_id_, cell);
    if (seen != (value ? std::optional(value->text) : std::nullopt))
      complain(fmt::format("a read of {} by the shortcut is wrong", describe(cell)));
    if (seen) process_.reach("shortcut: read");
  }

  void put_by_shortcut(Cell cell) {
    Value value;
    value.type = Type::String;
    value.text = draw_text(draw_size());
    value.expiry = one_in(4) ? draw_expiry(session_.now()) : kNoExpiry;
    const bool existed = model_.get(client_id_, cell) != nullptr;
    model_.begin(client_id_);
    model_.set(client_id_, cell, finish(value));
    model_.propose(client_id_);
    const auto acknowledge = [this](bool /*created*/) {
      if (!process_.sync_failed()) process_.acknowledge(client_id_);
    };
    if (!session_.try_put(db_of(cell), key(cell), value.text, value.expiry, acknowledge))
      return model_.withdraw(client_id_);
    process_.reach(existed ? "shortcut: overwrite" : "shortcut: new key");
  }

  void receive() {
    if (!arrival_) {
      arrival_.emplace(session_, draw_command().cell,
                       draw_text(kPageBytes + random_.below(process_.history.pool_bytes / 3)));
    }
    Arrival& arrival = *arrival_;
    arrival.arrived += 1 + random_.below(arrival.text.size() - arrival.arrived);
    const std::uint64_t used = store_.stats().pool_used;
    session_.begin_batch();
    arrival.upload.advance(db_of(arrival.cell), key(arrival.cell),
                           std::string_view(arrival.text).substr(0, arrival.arrived));
    static_cast<void>(session_.end_batch());
    arrival.took_room |= store_.stats().pool_used >= used + kPageBytes;
    if (process_.sync_failed() || one_in(12)) {
      if (arrival.took_room) process_.reach("upload: given up");
      arrival_.reset();
    } else if (arrival.arrived == arrival.text.size() || one_in(2)) {
      arrival.upload.offer(arrival.text.data());
      transact({{Verb::PutUpload, arrival.cell, arrival.cell}}, false, false);
      arrival.upload.withdraw();
      arrival_.reset();
    }
  }

  void transact(bool in_batch) {
    std::vector<Command> commands(!one_in(4) ? 1 : 2 + random_.below(one_in(6) ? 16 : 4));
    bool whole_store = one_in(10);
    // Shards are locked in the order of their addresses, which no seed decides across databases.
    // So a transaction keeps to one database, or takes the whole store.
    const Db home = one_in(6) ? static_cast<Db>(random_.below(kDbs)) : 0;
    for (Command& command : commands) {
      command = draw_command();
      if (!whole_store) {
        command.cell = home * kNames + command.cell % kNames;
        command.other = home * kNames + command.other % kNames;
      }
      whole_store |= command.verb >= Verb::Flush;
    }
    transact(commands, whole_store, in_batch);
  }

  void transact(const std::vector<Command>& commands, bool whole_store, bool in_batch) {
    const bool writes = whole_store || std::ranges::any_of(commands, [](const Command& command) {
                          return command.verb != Verb::Read;
                        });
    grouping_ |= in_batch && writes && store_.commits_in_groups();
    effects_.clear();
    edited_ = Type::None;
    const unsigned appends = process_.appends[client_id_];

    model_.begin(client_id_);
    withdrawn_ = seen_expired_fields_ = false;
    seen_expired_.clear();
    const std::optional<Status> status = attempt(commands, writes, whole_store);
    ending_ = false;
    model_.set_sweeping(client_id_, false);
    if (status == Status::SyncFailed) return;
    if (status != Status::Ok) {
      withdraw();
      if (!status) return process_.reach("rollback by the caller");
      if (status != Status::NoRoom && status != Status::TooLarge) complain("a transaction failed");
      if (effects_.size() > 1) process_.reach("rollback for lack of room");
      return;
    }
    grouped_ += grouping_ ? 1 : 0;
    for (const char* effect : effects_) process_.reach(effect);
    // Appends are counted only on persistent memory. Elsewhere a writer's barrier covers nothing,
    // or only the redo log, so its appends cannot be told from another writer's.
    if (edited_ != Type::None && commands.size() == 1 && !in_batch && store_.report().is_pmem) {
      process_.reach(fmt::format("{}: {}",
                                 process_.appends[client_id_] != appends ? "append" : "rewrite",
                                 kTypeNames[static_cast<unsigned>(edited_)]));
    }
  }

  // Nothing if the transaction was given up.
  std::optional<Status> attempt(const std::vector<Command>& commands, bool writes,
                                bool whole_store) {
    Txn txn(session_, !writes ? Intent::Read : one_in(8) ? Intent::Shrink : Intent::Grow);
    if (whole_store) txn.declare_all();
    for (const Command& command : commands) {
      txn.declare(db_of(command.cell), key(command.cell));
      if (command.verb == Verb::Copy || command.verb == Verb::Rename)
        txn.declare(db_of(command.other), key(command.other));
    }
    for (const Command& command : commands) {
      if (txn.status() == Status::Ok && !process_.sync_failed()) apply(txn, command);
      looking_at_ = kCells;
      if (commands.size() > 1) txn.end_command();
    }
    ending_ = true;
    model_.set_sweeping(client_id_, seen_expired_fields_);
    if (one_in(30)) return std::nullopt;
    if (txn.status() == Status::Ok) model_.propose(client_id_);
    return txn.commit([this] {
      if (!grouping_) process_.acknowledge(client_id_);
    });
  }

  void apply(Txn& txn, const Command& command) {
    const Cell cell = command.cell;
    switch (command.verb) {
      case Verb::Read: find(txn, cell); break;
      case Verb::Put: put(txn, cell, draw_text(draw_size())); break;
      case Verb::PutUpload:
        put(txn, cell, arrival_->text);
        if (arrival_->took_room) effects_.push_back("upload: stored");
        break;
      case Verb::Erase: erase(txn, cell); break;
      case Verb::Expire: expire(txn, cell); break;
      case Verb::Edit: edit(txn, cell); break;
      case Verb::Copy:
      case Verb::Rename: copy(txn, command); break;
      case Verb::Flush: flush(txn, db_of(cell)); break;
      case Verb::Swap: swap(txn, cell / kNames, (cell / kNames + 1) % kDbs); break;
    }
  }

  Item find(Txn& txn, Cell cell) {
    looking_at_ = cell;
    const Item item = txn.find(db_of(cell), key(cell));
    const ValuePtr value = model_.get(client_id_, cell);
    if (digest_of(txn, item) != digest_of(value) ||
        (value && txn.status() == Status::Ok &&
         std::any_of(value->deadlines.begin(), value->deadlines.end(),
                     [&](const auto& field) { return field.second < txn.now(); })) ||
        (item.expiry != kNoExpiry && item.expiry < txn.now())) {
      complain(fmt::format("a read of {} is wrong", describe(cell)));
    }
    return item;
  }

  std::size_t draw_size() {
    if (one_in(60)) return random_.below(process_.history.pool_bytes / 2);
    if (one_in(10)) return random_.below(1500);
    return process_.history.sizes[std::array{0, 0, 1, 1, 1, 2, 2, 3}[random_.below(8)]];
  }

  Millis draw_expiry(Millis now) {
    const Millis base = one_in(10) ? Millis{1} << 60 : now;
    return base + static_cast<Millis>(random_.below(one_in(2) ? 60 : 2000));
  }

  // With no read first, so that the slot is filled before the lock is taken.
  void put(Txn& txn, Cell cell, std::string_view text) {
    Value value;
    value.type = Type::String;
    value.text = text;
    value.expiry = one_in(4) ? draw_expiry(txn.now()) : kNoExpiry;
    looking_at_ = cell;
    const bool replaced = txn.put(db_of(cell), key(cell), text, value.expiry);
    if (txn.status() == Status::Ok && replaced != (model_.get(client_id_, cell) != nullptr))
      complain(fmt::format("a write is wrong about what {} held", describe(cell)));
    effects_.push_back(value.text.size() > kTinyChunk ? "large value"
                       : replaced                     ? "overwrite"
                                                      : "new key");
    model_.set(client_id_, cell, finish(std::move(value)));
  }

  void erase(Txn& txn, Cell cell) {
    looking_at_ = cell;
    const bool found = txn.erase(db_of(cell), key(cell));
    if (found != (model_.get(client_id_, cell) != nullptr))
      complain(fmt::format("a delete is wrong about what {} held", describe(cell)));
    if (found) effects_.push_back("delete");
    model_.set(client_id_, cell, nullptr);
  }

  // What the key holds, if the store and the model agree that it holds something.
  std::optional<Value> current(Cell cell, const Item& item) const {
    const ValuePtr value = model_.get(client_id_, cell);
    return value && value->type == item.type ? std::optional(*value) : std::nullopt;
  }

  void expire(Txn& txn, Cell cell) {
    std::optional<Value> value = current(cell, find(txn, cell));
    if (!value) return;
    value->expiry = one_in(4) ? kNoExpiry : draw_expiry(txn.now());
    txn.set_expiry(db_of(cell), key(cell), value->expiry);
    effects_.push_back("new deadline");
    model_.set(client_id_, cell, finish(std::move(*value)));
  }

  void copy(Txn& txn, const Command& command) {
    std::optional<Value> value = current(command.cell, find(txn, command.cell));
    if (!value) return;
    looking_at_ = command.other;
    txn.copy(db_of(command.cell), key(command.cell), db_of(command.other), key(command.other));
    model_.set(client_id_, command.other, finish(std::move(*value)));
    if (command.verb != Verb::Rename || txn.status() != Status::Ok) return;
    erase(txn, command.cell);
    effects_.push_back("rename");
  }

  void flush(Txn& txn, Db db) {
    const bool all = one_in(3);
    all ? txn.flush_all() : txn.flush(db);
    effects_.push_back(all ? "flush of all databases" : "flush");
    for (Cell cell = 0; cell < kCells; ++cell) {
      if (all || db_of(cell) == db) model_.set(client_id_, cell, nullptr);
    }
  }

  void swap(Txn& txn, unsigned a, unsigned b) {
    txn.swap(kDbNumbers[a], kDbNumbers[b]);
    effects_.push_back("swap");
    for (unsigned name = 0; name < kNames; ++name) {
      ValuePtr first = model_.get(client_id_, a * kNames + name);
      model_.set(client_id_, a * kNames + name, model_.get(client_id_, b * kNames + name));
      model_.set(client_id_, b * kNames + name, std::move(first));
    }
  }

  void edit(Txn& txn, Cell cell) {
    const Item item = find(txn, cell);
    const std::optional<Value> before = current(cell, item);
    if (item && !before) return;
    Value value = before.value_or(Value());
    if (!item) value.type = static_cast<Type>(1 + cell % kTypes);
    if (!item && value.type != Type::String && one_in(6)) value.expiry = draw_expiry(txn.now());
    switch (value.type) {
      case Type::List: edit_object<List>(txn, cell, item, value); break;
      case Type::Set: edit_object<Set>(txn, cell, item, value); break;
      case Type::SortedSet: edit_object<SortedSet>(txn, cell, item, value); break;
      case Type::Hash:
        now_ = txn.now();
        one_in(2) ? edit_object<Hash>(txn, cell, item, value)
                  : edit_object<ExpiringHash>(txn, cell, item, value);
        break;
      case Type::Stream: edit_stream(txn, cell, item, value); break;
      default: edit_string(txn, cell, value); break;
    }
    const ValuePtr after = finish(std::move(value));
    if (before && before->logged && after && after->digest != before->digest) edited_ = after->type;
    model_.set(client_id_, cell, after);
  }

  void edit_string(Txn& txn, Cell cell, Value& value) {
    const std::string text = draw_text(1 + random_.below(one_in(3) ? 700 : 30));
    const std::size_t offset = random_.below(value.text.size() + 40);
    txn.write_at(db_of(cell), key(cell), offset, text);
    value.text.resize(std::max(value.text.size(), offset + text.size()));
    value.text.replace(offset, text.size(), text);
    value.logged |= value.text.size() > kLoggedStringBytes;
  }

  void edit_stream(Txn& txn, Cell cell, const Item& item, Value& value) {
    Stream& stream =
        item ? txn.edit<Stream>(item) : txn.create<Stream>(db_of(cell), key(cell), value.expiry);
    StreamChanger changer(stream, value.stream, random_, 400);
    const bool growing = !one_in(4);
    for (std::uint64_t count = 1 + random_.below(one_in(4) ? 40 : 2); count > 0; --count)
      changer.change(growing);
    value.logged = true;
    value.elements = test::describe(value.stream);
    for (const auto& [name, group] : value.stream.groups) {
      if (!group.pending.empty()) effects_.push_back("stream: pending entries");
    }
  }

  // Now and then one grows past the size at which it is extended rather than moved. Members stay
  // short enough for the packed forms, whose order does not depend on the process's hash secret.
  template <class T>
  void edit_object(Txn& txn, Cell cell, const Item& item, Value& value) {
    T& object = item ? txn.edit<T>(item) : txn.create<T>(db_of(cell), key(cell), value.expiry);
    value.logged = true;
    const bool bulk = one_in(12);
    // Many short members make several parts, and then erasing most of them leaves those sparse.
    erasing_ = one_in(10);
    for (std::uint64_t count = erasing_ || one_in(8) ? random_.below(30) : 0; count > 0; --count)
      change(object, value, draw_text(5 + random_.below(30)));
    erasing_ = false;
    for (std::uint64_t count = 1 + random_.below(bulk ? 24 : 2); count > 0; --count)
      change(object, value, draw_text(bulk || one_in(10) ? 200 + random_.below(50) : 6));
  }

  Model& model_;
  Store& store_;
  unsigned client_id_;
  Cell looking_at_ = kCells;
  std::set<char> seen_expired_;  // by the open transaction
  bool seen_expired_fields_ = false;
  bool ending_ = false;
  bool withdrawn_ = false;
  bool grouping_ = false;  // acknowledgements wait for the end of the batch
  unsigned grouped_ = 0;
  std::vector<const char*> effects_;  // of the open transaction
  Type edited_ = Type::None;
  Session session_;
  std::optional<Arrival> arrival_;
};

}  // namespace

void run_client(SimulatedProcess& process, Store& store, unsigned client_id) {
  RandomClient(process, store, client_id).run();
}

}  // namespace dewar::test::sim

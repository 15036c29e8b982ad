// Runs a primary's commands on a replica.
//
// Several commands share one transaction, which also adds their bytes to the backlog. So the
// replica's position is exactly as durable as its data. A primary's transaction is never split.
#pragma once

#include "proto/parser.h"
#include "server/dispatch/executor.h"
#include "server/dispatch/waiter_service.h"
#include "server/replication/channel.h"

namespace dewar::server::replication {

// The primary has sent what this server cannot apply, so trying again would not help.
class CannotApply : public LinkError {
 public:
  using LinkError::LinkError;
};

inline constexpr const char* kPoolTooSmall =
    "this replica's pool is too small for its primary's data: raise pool-size";

class Applier {
 public:
  // `client` stands for the primary.
  Applier(Server& server, Client& client);

  // Applies the whole commands and transactions at the start of `input`, durably, and returns their
  // size. The next call's input must start with the rest. `check` runs before each commit, and may
  // throw. Throws LinkError, after which the applier must not be used.
  [[nodiscard]] std::size_t apply(std::string_view input, storage::Visitor<void()> check);
  // Whether the primary has asked for an acknowledgement since the last call.
  [[nodiscard]] bool take_ack_request() { return std::exchange(ack_requested_, false); }

  // For a full sync, whose changes are no part of the backlog. Throws CannotApply.
  void run_unrecorded(Args command);
  // Throws CannotApply if this server's clients could not select it.
  [[nodiscard]] storage::Db database(std::uint64_t number) const;
  [[nodiscard]] Services& services() { return services_; }

 private:
  enum class Kind : std::uint8_t { Nothing, AskAck, Run };
  struct Step {
    Kind kind = Kind::Nothing;
    bool ends_unit = true;  // it is not inside a transaction
    std::size_t first_arg = 0;
    std::size_t arg_count = 0;
    std::size_t end = 0;  // in the input
    const Command* command = nullptr;
    storage::Db db = 0;  // the one that is selected after it
    storage::KeyHash hash{};
  };

  [[nodiscard]] bool parse_step(std::string_view input);
  void classify(Step& step);
  [[nodiscard]] const Command* resolve(Args args) const;
  [[nodiscard]] Args args_of(const Step& step) const {
    return Args(args_).subspan(step.first_arg, step.arg_count);
  }
  void apply_steps(std::span<Step> steps, std::string_view input, std::size_t from,
                   storage::Visitor<void()> check);
  void declare(storage::Txn& txn, std::span<Step> steps);
  // Returns why it could not, having changed nothing.
  [[nodiscard]] std::string transact(std::span<Step> steps, std::string_view bytes,
                                     storage::Visitor<void()> check);

  Client& client_;
  Services services_;
  Executor executor_{services_};
  WaiterService waiter_service_{services_, executor_};
  proto::Buffer replies_;
  KeyList keys_;
  std::vector<storage::Lookup> lookups_;
  bool ack_requested_ = false;

  // What has been parsed, and is yet to be applied.
  proto::Parser parser_;
  proto::Progress progress_;
  std::vector<Step> steps_;
  std::size_t whole_steps_ = 0;  // those before any unfinished transaction
  std::vector<std::string_view> args_;
  std::uintptr_t input_address_ = 0;  // where the input was when they were parsed
  std::size_t parsed_ = 0;
  std::optional<storage::Db> db_;
  bool in_multi_ = false;
};

}  // namespace dewar::server::replication

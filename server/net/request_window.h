// The next few requests of a connection. They are parsed together so that their keys can be
// prefetched together.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "proto/parser.h"
#include "server/dispatch/dispatcher.h"

namespace dewar::server {

class RequestWindow {
 public:
  // Replaces the contents with the requests that start at input[from]. Their arguments are views of
  // `input`. `progress` is what an earlier parse had checked of the first request.
  void parse(std::string_view input, std::size_t from, const proto::ParseLimits& limits,
             const proto::Progress& progress);
  // Frees the memory that a request with very many arguments has left behind.
  void shrink() noexcept {
    if (args_.capacity() > kKeptArguments) args_ = std::vector<std::string_view>();
  }

  [[nodiscard]] std::span<Request> requests() { return {requests_.data(), count_}; }
  // Where a request ends, as an offset in the input.
  [[nodiscard]] std::size_t end_of(std::size_t request) const { return ends_[request]; }
  // Where parsing stopped. That is after the last request, and any empty ones that follow it.
  [[nodiscard]] std::size_t end() const { return end_; }
  // What the parser found at end(). For Incomplete see progress(), and for Error see error().
  [[nodiscard]] proto::Parse stop() const { return stop_; }
  [[nodiscard]] const proto::Progress& progress() const { return progress_; }
  [[nodiscard]] std::string_view error() const { return parser_.error(); }

 private:
  static constexpr std::size_t kCapacity = 32;
  static constexpr std::size_t kKeptArguments = 16384;

  proto::Parser parser_;
  std::vector<std::string_view> args_;
  std::array<Request, kCapacity> requests_;
  std::array<std::size_t, kCapacity> ends_{};
  std::size_t count_ = 0;
  std::size_t end_ = 0;
  proto::Parse stop_ = proto::Parse::Complete;
  proto::Progress progress_;
};

}  // namespace dewar::server

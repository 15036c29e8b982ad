#include "server/net/request_window.h"

namespace dewar::server {

void RequestWindow::parse(std::string_view input, std::size_t from,
                          const proto::ParseLimits& limits, const proto::Progress& progress) {
  std::array<std::size_t, kCapacity + 1> first_arg;
  first_arg[0] = 0;
  args_.clear();
  count_ = 0;
  end_ = from;
  progress_ = progress;
  do {
    stop_ = parser_.parse(input.substr(end_), limits, progress_, args_);
    if (stop_ != proto::Parse::Complete) break;
    end_ += parser_.consumed();
    if (args_.size() == first_arg[count_]) continue;  // An empty request gets no reply.
    ends_[count_] = end_;
    first_arg[++count_] = args_.size();
  } while (count_ < kCapacity && !parser_.holds_arguments());

  // The vector may have moved as it grew, so the spans are made last.
  for (std::size_t i = 0; i < count_; ++i) {
    requests_[i].args = Args(args_).subspan(first_arg[i], first_arg[i + 1] - first_arg[i]);
  }
}

}  // namespace dewar::server

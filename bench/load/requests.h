// Makes requests by patching numbers into ready-made ones.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace dewar::bench {

struct Mix {
  enum class Keys : std::uint8_t { Uniform, Zipf, EachOnce };

  // Each is a weight and then a command, such as "9 GET key:__key__". Every __key__ becomes a
  // number of 12 digits below `keys`, and __data__ a value that starts with a new such number.
  std::vector<std::string> commands;
  std::uint64_t keys = 1;
  Keys order = Keys::Uniform;
  std::size_t value_bytes = 100;
  bool memcached = false;  // the commands are "get KEY" and "set KEY __data__"
};

class Requests {
 public:
  explicit Requests(const Mix& mix);

  // Whether each key has had its turn, if they are to have only one.
  [[nodiscard]] bool exhausted() const { return order_ == Mix::Keys::EachOnce && turn_ >= keys_; }
  // Of a large request, only the start is copied, and the rest is returned.
  std::string_view append_next(std::string& out);

 private:
  struct Template {
    std::string bytes;
    std::vector<std::size_t> keys;  // these two are offsets
    std::vector<std::size_t> values;
  };

  void add_template(const Mix& mix, const std::vector<std::string>& words);
  std::uint64_t random();
  std::uint64_t next_key();

  std::uint64_t keys_;
  Mix::Keys order_;
  std::vector<Template> templates_;
  std::vector<std::size_t> by_weight_;
  std::uint64_t state_;
  std::uint64_t turn_ = 0;
};

}  // namespace dewar::bench

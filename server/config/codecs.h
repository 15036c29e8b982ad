// How each kind of setting is read and written. Only the table uses these.
#pragma once

#include <limits>
#include <type_traits>

#include "server/config/table.h"

namespace dewar::server::config {

inline constexpr std::int64_t kMaxInt32 = std::numeric_limits<std::int32_t>::max();
inline constexpr std::int64_t kMaxInt64 = std::numeric_limits<std::int64_t>::max();

[[nodiscard]] std::string parse_text(std::string_view value);
// `choices` is "first|second"; the result is a position in it.
[[nodiscard]] std::size_t parse_choice(std::string_view value, std::string_view choices);
[[nodiscard]] std::string_view choice_at(std::string_view choices, std::size_t position);

template <auto Field>
using FieldType = std::remove_reference_t<decltype(std::declval<Settings&>().*Field)>;

template <auto Field>
std::string format_number_field(const Settings& s) {
  return std::to_string(s.*Field);
}

template <auto Field, std::int64_t Min = 0, std::int64_t Max = kMaxInt32>
constexpr Codec number(std::string_view hint = "number") {
  return {Form::Word, hint,
          [](Settings& s, std::string_view value) {
            s.*Field = static_cast<FieldType<Field>>(parse_integer(value, Min, Max));
          },
          format_number_field<Field>};
}

template <auto Field>
constexpr Codec port() {
  return number<Field, 0, 65535>("port");
}

template <auto Field, std::int64_t Min = 0, std::int64_t Max = kMaxInt64>
constexpr Codec size() {
  return {Form::Size, "size",
          [](Settings& s, std::string_view value) { s.*Field = parse_size(value, Min, Max); },
          format_number_field<Field>};
}

template <auto Field>
constexpr Codec yes_or_no() {
  return {Form::Word, "yes|no",
          [](Settings& s, std::string_view value) { s.*Field = parse_bool(value); },
          [](const Settings& s) { return std::string(s.*Field ? "yes" : "no"); }};
}

template <auto Field>
constexpr Codec text(std::string_view hint, Form form = Form::Word) {
  return {form, hint, [](Settings& s, std::string_view value) { s.*Field = parse_text(value); },
          [](const Settings& s) { return s.*Field; }};
}

// The choices are in the order of the field's enumerators.
template <auto Field, const std::string_view& Choices>
constexpr Codec choice() {
  return {Form::Word, Choices,
          [](Settings& s, std::string_view value) {
            s.*Field = static_cast<FieldType<Field>>(parse_choice(value, Choices));
          },
          [](const Settings& s) {
            return std::string(choice_at(Choices, static_cast<std::size_t>(s.*Field)));
          }};
}

extern const Codec kBindCodec;
extern const Codec kSocketModeCodec;
extern const Codec kPasswordCodec;
extern const Codec kTlsProtocolsCodec;
extern const Codec kClientMemoryCodec;
extern const Codec kOutputLimitsCodec;
extern const Codec kKeyspaceEventsCodec;
extern const Codec kPercentilesCodec;
extern const Codec kVersionCodec;
extern const Codec kReplicaOfCodec;
extern const Codec kAnnounceIpCodec;
extern const Codec kFileNameCodec;

}  // namespace dewar::server::config

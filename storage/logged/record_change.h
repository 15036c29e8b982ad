// Writes one change, choosing each operand's encoding by its type.
#pragma once

#include <type_traits>

#include "storage/base/changes.h"

namespace dewar::storage {

template <class Operand>
void record_operand(ChangeWriter& out, Operand operand) {
  if constexpr (std::is_same_v<Operand, double>) {
    out.real(operand);
  } else if constexpr (std::is_integral_v<Operand>) {
    out.number(operand);
  } else {
    out.text(operand);
  }
}

// Does nothing without a writer.
template <class... Operands>
void record_change(ChangeWriter* out, std::uint8_t opcode, Operands... operands) {
  if (out == nullptr) return;
  out->opcode(opcode);
  (record_operand(*out, operands), ...);
}

}  // namespace dewar::storage

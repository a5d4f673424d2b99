// The kernel that packs and unpacks the pieces of a box exchange.
#pragma once

#include <array>
#include <span>

#include "runtime/host/call.h"
#include "runtime/host/exchange_plan.h"

namespace tdsl {

struct ExchangeBuffers {
  std::array<char*, 3> starts;  // In the order of Address::Buffer.

  char* operator[](const Address& address) const { return starts[address.buffer] + address.offset; }
};

// One launch for every kCopiesPerLaunch copies.
void LaunchCopies(Call& call, std::span<const StridedCopy> copies, const ExchangeBuffers& buffers);

}  // namespace tdsl

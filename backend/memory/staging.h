#pragma once

#include <cstdint>

#include "ir/mesh.h"
#include "ir/op.h"
#include "runtime/host/box.h"

namespace tdsl::backend {

// What these are on `device`, as the runtime sees them.
tdsl::Interval OnDevice(const ir::Interval& interval, const ir::Device& device);
tdsl::Box OnDevice(const ir::Box& box, const ir::Device& device);

// In elements. No device exceeds them.
struct ExchangeBounds {
  int64_t staged;  // Packed or unpacked, by the rules of runtime/host/exchange_plan.h.
  int64_t received;
};

// They are worked out for each dimension, not for each pair of devices.
ExchangeBounds BoundsOf(const ir::Mesh& mesh, const ir::Exchange& exchange);

}  // namespace tdsl::backend

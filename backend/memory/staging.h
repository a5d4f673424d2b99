#pragma once

#include <cstdint>

#include "ir/mesh.h"
#include "ir/op.h"
#include "runtime/host/box.h"

namespace tdsl::backend {

// What these are on `device`, as the runtime sees them.
tdsl::Interval OnDevice(const ir::Interval& interval, const ir::Device& device);
tdsl::Box OnDevice(const ir::Box& box, const ir::Device& device);

// No device packs or unpacks more elements in the exchange than this, by the rules of
// runtime/host/exchange_plan.h. It is worked out for each dimension, not for each pair of devices.
int64_t MaxStagedElements(const ir::Mesh& mesh, const ir::Exchange& exchange);

}  // namespace tdsl::backend

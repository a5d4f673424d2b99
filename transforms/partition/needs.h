#pragma once

#include <vector>

#include "ir/box.h"
#include "transforms/partition/transfer.h"
#include "transforms/sharding/rule.h"

namespace tdsl::transforms {

// For each read of the compute `op`, the region of its operand that a device reads when it runs the
// `points` of the space. Reads at small fixed distances, such as a stencil's, get one region
// between them.
std::vector<Region> RegionsRead(const ir::Function& function, const ir::Op& op,
                                const Region& points);

}  // namespace tdsl::transforms

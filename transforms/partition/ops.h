#pragma once

#include "transforms/partition/holdings.h"

// Each builds one device's part of an op, and defines its results.
namespace tdsl::transforms {

void PartitionCompute(Holdings& holdings, const ir::Op& op);
void PartitionUpdate(Holdings& holdings, const ir::Op& op);
void PartitionReshape(Holdings& holdings, const ir::Op& op);
// For an op that a device can run on the shards that its rule gives it, as if they were whole.
void PartitionAligned(Holdings& holdings, const ir::Op& op);

}  // namespace tdsl::transforms

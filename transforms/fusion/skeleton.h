#pragma once

#include "ir/module.h"

namespace tdsl::transforms {

// The skeleton that suits the compute `op`. For a reduction it is the one under which neighbouring
// threads read neighbouring elements of the largest operand.
ir::Fusion::Skeleton SkeletonFor(const ir::Function& function, const ir::Op& op);

// The most points that axes [begin, end) of `space` span on any device.
int64_t MaxPoints(const ir::Space& space, int begin, int end);

}  // namespace tdsl::transforms

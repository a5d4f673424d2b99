#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/index.h"
#include "ir/type.h"

namespace tdsl::transforms {

// A run of dimensions on each side of a reshape that hold the same elements: major first, and
// without those of extent 1.
struct ReshapeGroup {
  std::vector<int> from;
  std::vector<int> to;
};

// The finest groups. Where the extents' bounds do not reveal any, all dimensions form one.
std::vector<ReshapeGroup> GroupDimensions(const ir::Shape& from, const ir::Shape& to);

// The number of elements that one step along the major dimension of `dims` covers.
ir::Index MinorElements(const ir::Shape& shape, const std::vector<int>& dims);

// Where the element at `indices` of the reshaped tensor came from, if that needs no division by a
// number that depends on the device.
std::optional<std::vector<ir::Index>> IndicesBeforeReshape(const ir::Shape& from,
                                                           const ir::Shape& to,
                                                           std::span<const ir::Index> indices);

}  // namespace tdsl::transforms

// The grid of devices. Free of CUDA, so that the compiler can share it.
#pragma once

#include <vector>

namespace tdsl {

using Coordinates = std::vector<int>;  // One for each mesh axis.

// Mesh axes, major first. It stands for the devices that differ only along them.
using Group = std::vector<int>;

// Ranks count through it in row-major order.
struct Mesh {
  std::vector<int> sizes;

  Group AllAxes() const {
    Group all;
    while (all.size() < sizes.size()) all.push_back(static_cast<int>(all.size()));
    return all;
  }

  int Size(const Group& group) const {
    int size = 1;
    for (int axis : group) size *= sizes[axis];
    return size;
  }
  int Size() const { return Size(AllAxes()); }

  int Position(const Group& group, const Coordinates& device) const {
    int position = 0;
    for (int axis : group) position = position * sizes[axis] + device[axis];
    return position;
  }

  // The device at `position` in the group of `device`.
  Coordinates Member(const Group& group, Coordinates device, int position) const {
    for (auto axis = group.rbegin(); axis != group.rend(); ++axis) {
      device[*axis] = position % sizes[*axis];
      position /= sizes[*axis];
    }
    return device;
  }
};

}  // namespace tdsl

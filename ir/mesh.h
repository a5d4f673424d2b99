#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "ir/index.h"

namespace tdsl::ir {

// Positions in Mesh::axes, major first.
using MeshAxes = absl::InlinedVector<int, 2>;

// One coordinate for each mesh axis.
using Device = std::vector<int64_t>;

// A grid of devices. Ranks count through it in row-major order. With no axes it is one device.
struct Mesh {
  struct Axis {
    std::string name;
    int64_t size;
  };
  std::vector<Axis> axes;

  MeshAxes AllAxes() const;
  int64_t Size() const { return Size(AllAxes()); }
  int64_t Size(const MeshAxes& group) const;

  // This device's place among the devices that differ from it only along `group`.
  Index Position(const MeshAxes& group) const;

  // Visits, in order of Position, the devices that differ from `from` only along `group`.
  void ForEachInGroup(const MeshAxes& group, Device from,
                      absl::FunctionRef<void(const Device&)> visit) const;
  void ForEachDevice(absl::FunctionRef<void(const Device&)> visit) const;

  // "model", or "(data, model)".
  std::string Describe(const MeshAxes& group) const;
};

// The mesh axes whose coordinates appear in `index`, added to `axes` if they are not there.
void CollectMeshAxes(const Index& index, MeshAxes& axes);

// Whether `holds` is true of every device. Only coordinates that appear in `over` are varied, so
// the time does not grow with the rest of the mesh. It is false if `over` depends on more than the
// device.
bool OnEveryDevice(std::initializer_list<Index> over, absl::FunctionRef<bool(const Device&)> holds);

}  // namespace tdsl::ir

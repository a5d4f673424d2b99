#include "ir/mesh.h"

#include <numeric>

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"

namespace tdsl::ir {

MeshAxes Mesh::AllAxes() const {
  MeshAxes all(axes.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

int64_t Mesh::Size(const MeshAxes& group) const {
  int64_t size = 1;
  for (int axis : group) size *= axes[axis].size;
  return size;
}

Index Mesh::Position(const MeshAxes& group) const {
  Index position;
  for (int axis : group) {
    const int64_t size = axes[axis].size;
    if (size > 1) position = position * size + Index(Var{Var::Kind::kDevice, axis, size});
  }
  return position;
}

void Mesh::ForEachInGroup(const MeshAxes& group, Device from,
                          absl::FunctionRef<void(const Device&)> visit) const {
  for (int64_t position = 0, count = Size(group); position < count; ++position) {
    int64_t rest = position;
    for (auto axis = group.rbegin(); axis != group.rend(); ++axis) {
      from[*axis] = rest % axes[*axis].size;
      rest /= axes[*axis].size;
    }
    visit(from);
  }
}

void Mesh::ForEachDevice(absl::FunctionRef<void(const Device&)> visit) const {
  ForEachInGroup(AllAxes(), Device(axes.size()), visit);
}

std::string Mesh::Describe(const MeshAxes& group) const {
  const std::string names =
      absl::StrJoin(group, ", ", [&](std::string* out, int axis) { *out += axes[axis].name; });
  return group.size() == 1 ? names : "(" + names + ")";
}

void CollectMeshAxes(const Index& index, MeshAxes& axes) {
  index.ForEachVar([&](const Var& var) {
    if (var.kind == Var::Kind::kDevice && !absl::c_linear_search(axes, var.id)) {
      axes.push_back(var.id);
    }
  });
}

bool OnEveryDevice(std::initializer_list<Index> over,
                   absl::FunctionRef<bool(const Device&)> holds) {
  Mesh used;
  for (const Index& index : over) {
    if (index.Uses(Var::Kind::kSymbol) || index.Uses(Var::Kind::kNode)) return false;
    index.ForEachVar([&](const Var& var) {
      if (var.kind != Var::Kind::kDevice) return;
      if (var.id >= used.axes.size()) used.axes.resize(var.id + 1, {.size = 1});
      used.axes[var.id].size = var.bound;
    });
  }
  bool always = true;
  used.ForEachDevice([&](const Device& device) { always = always && holds(device); });
  return always;
}

}  // namespace tdsl::ir

#pragma once

#include <optional>
#include <span>
#include <vector>

#include "frontend/lower/frame.h"

namespace tdsl::frontend {

// One call of a `manual` function. Between Enter and Leave, values are this device's shards.
class ManualRegion {
 public:
  ManualRegion(Frame& frame, const Site& site, const syntax::Function& function);
  ManualRegion(const ManualRegion&) = delete;
  ~ManualRegion();

  // Each replaces its values, or reports why it cannot.
  bool Enter(std::span<Binding* const> parameters);
  bool Leave(std::vector<Value>& results);  // The result, then each `inout` parameter.

 private:
  bool ResolveAxes();
  Value EnterLeaf(const Value& leaf, const Type* type);

  Frame& frame_;
  const Site& site_;
  const syntax::Function& function_;
  const ir::MeshAxes outer_axes_;
  const size_t first_op_;
  ir::MeshAxes axes_;
  std::vector<std::optional<Type>> leaving_;  // The whole types of the results.
};

// This device's share of a size that is split over `axes`. The manual axes are taken out of those.
std::optional<ir::Dim> LocalShare(const Site& site, const ir::Dim& whole, ir::MeshAxes& axes);

// The size of the local dimensions of the devices along `axes` put end to end, and where this
// device's begins.
struct Joined {
  ir::Dim whole;
  ir::Index begin;
};
Joined WholeOf(const Emitter& emitter, const ir::Dim& local, const ir::MeshAxes& axes);

// What `index` is on the device at `position` along `axes`.
ir::Index OnDevice(const ir::Index& index, const ir::Index& position, const ir::MeshAxes& axes,
                   const ir::Mesh& mesh);

bool Varies(const ir::Index& index, const ir::MeshAxes& axes);

}  // namespace tdsl::frontend

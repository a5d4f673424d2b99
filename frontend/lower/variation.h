#pragma once

#include <cstdint>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "frontend/lower/session.h"

namespace tdsl::frontend {

// Along which of `axes` each value of a `manual` function may differ from device to device. It
// reports communication that the devices might not agree on.
class Variation {
 public:
  Variation(Session& session, const ir::Function& function, std::span<const ir::Op> ops,
            const ir::MeshAxes& axes);

  ir::MeshAxes AxesOf(ir::ValueId value) const;
  bool Varies(const ir::Shape& shape) const { return Of(shape) != 0; }

 private:
  using Mask = uint32_t;  // A bit for each mesh axis.

  Mask Of(const ir::MeshAxes& axes) const;
  Mask Of(const ir::Index& index, bool symbols_only = false) const;
  Mask Of(const ir::Shape& shape, bool symbols_only = false) const;
  Mask Of(ir::ValueId value) const;
  bool Raise(ir::ValueId value, Mask mask);

  // `control` is where the conditions and trip counts around the op vary.
  void Visit(const ir::Op& op, Mask control);
  void VisitLoop(const ir::Op& op, Mask control);
  Mask Communicate(const ir::Op& op, const ir::MeshAxes& group, Mask control);

  Session& session_;
  const ir::Function& function_;
  Mask tracked_ = 0;
  absl::flat_hash_map<ir::ValueId, Mask> values_;
  absl::flat_hash_map<int, Mask> symbols_;
};

}  // namespace tdsl::frontend

#pragma once

#include <span>
#include <vector>

#include "frontend/lower/session.h"

// A subscript that wraps or reflects, as a choice among affine ones. From those the partitioner
// can tell exactly which elements a device needs, which it cannot from `%` or `minimum`.
namespace tdsl::frontend {

struct Piece {
  ir::Index index;
  std::vector<ir::Index> guards;  // Where they hold, the subscript is `index`.
};

// Those of one subscript. The guards of exactly one hold.
using Pieces = std::vector<Piece>;

// One read may choose along this many dimensions, since each multiplies the choices.
constexpr int kMostPiecewise = 3;

// `index % size`, where `size` is not 0. It stays one piece if it may wrap too often.
Pieces Wrap(const Session& session, const ir::Index& index, const ir::Index& size,
            const ir::Space& space);

// Reads `value`, given the pieces of each subscript, and under `guards` too.
ir::NodeId LoadPieces(ir::ComputeBuilder& compute, ir::ValueId value,
                      std::span<const Pieces> subscripts, std::vector<ir::Index> guards = {});

// `x` with `shape`, in which only `dims` have moved. `plan` gives the pieces of the subscript for
// such a dimension, from the axis of that number in the compute.
Value Remap(const Site& site, Tensor x, const ir::Shape& shape, std::span<const int> dims,
            absl::FunctionRef<Pieces(ir::ComputeBuilder&, int)> plan);

}  // namespace tdsl::frontend

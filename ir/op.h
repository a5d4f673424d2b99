#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/body.h"
#include "ir/box.h"
#include "ir/location.h"
#include "ir/mesh.h"
#include "ir/reducer.h"
#include "ir/type.h"

namespace tdsl::ir {

// A position in Function::values.
enum class ValueId : int {};

struct Axis {
  Dim dim;           // A reduced axis's extent may depend on the parallel axes.
  std::string name;  // The user's name for the index, if any.
  MeshAxes split;    // Chosen by propagation; empty again after partitioning.

  bool operator==(const Axis& other) const { return dim == other.dim && split == other.split; }
};

// An iteration space: the parallel axes, then the reduced axes.
struct Space {
  std::vector<Axis> axes;
  int parallel = 0;

  int size() const { return static_cast<int>(axes.size()); }
  const Index& extent(int axis) const { return axes[axis].dim.extent; }
  Index var(int axis) const { return Index::Axis(axis, extent(axis).bound()); }
  std::vector<Index> vars() const;
  // The same, with 0 for each axis of extent 1.
  std::vector<Index> VarsOrZeros() const;
  Shape ParallelShape() const;
  bool operator==(const Space&) const = default;
};

// results[parallel axes] = reducer over the reduced axes of the body's yields.
//
// Without a reducer there are no reduced axes and one yield. With one, there is a yield and a
// result for each element of its tuple. It accumulates in the yields' types, and each total is then
// cast to the type of its result. Every read is within bounds.
struct Compute {
  Space space;
  Body body;
  std::optional<Reducer> reducer;
  bool allow_tf32 = false;

  bool operator==(const Compute&) const = default;
};

// The operand's elements, in row-major order, in the result's shape. It moves no data.
struct Reshape {
  bool operator==(const Reshape&) const = default;
};

struct Call {
  std::string callee;
  bool operator==(const Call&) const = default;
};

// The operand, pinned to a sharding. Only before partitioning.
struct Reshard {
  Sharding sharding;
  bool operator==(const Reshard&) const = default;
};

// One NCCL call among the n devices along `group`, numbered by Mesh::Position. Shapes are equal
// within a group. Reductions are sum, prod, max or min on a type that NCCL has, and never max or
// min on floats.
struct Collective {
  enum class Kind : uint8_t {
    kAllReduce,      // [...] to [...]
    kAllGather,      // [...] to [n, ...]
    kReduceScatter,  // [n, ...] to [...]
    kAllToAll,       // [n, ...] to [n, ...]: row j of device i becomes row i of device j.
  };
  Kind kind;
  MeshAxes group;
  Reducer reducer = Reducer::kSum;
  std::string reason;  // For people: why the data has to move.

  bool operator==(const Collective&) const = default;
};

// The operand is the box `have` of some whole tensor, and the result is the box `need` of it.
// Within a group the `have` boxes have step 1, are disjoint, and cover every `need` box.
struct Exchange {
  MeshAxes group;
  Box have;
  Box need;
  std::string reason;

  bool operator==(const Exchange&) const = default;
};

// One launch. Its region holds computes, which use its operands directly, and means what running
// them in order means. A fusion's results are its region's.
struct Fusion {
  enum class Skeleton : uint8_t {
    kPointwise,  // No reduction.
    kRow,        // Neighbouring threads share a reduction.
    kColumn,     // Neighbouring threads hold neighbouring results.
    kMatmul,     // One compute that AsMatmul accepts; `space` and `positions` are empty.
  };
  Skeleton skeleton;
  // The space that the kernel runs over. Every reduction in the region is over its reduced axes.
  Space space;
  // For each op of the region, where each of its axes stands at a point of `space`.
  std::vector<std::vector<Index>> positions;

  bool operator==(const Fusion&) const = default;
};

// Where an op came from.
struct Origin {
  Location location;
  std::string callee;  // The function that it was written in, unless that is the entry point.
};

struct Op;

struct Block {
  std::vector<Op> ops;
  std::vector<ValueId> results;
};

struct Op {
  std::variant<Compute, Reshape, Call, Reshard, Collective, Exchange, Fusion> kind;
  std::vector<ValueId> operands;
  std::vector<ValueId> results;
  Origin origin;
  std::vector<Block> regions;

  template <typename T>
  const T* As() const {
    return std::get_if<T>(&kind);
  }
  template <typename T>
  T* As() {
    return std::get_if<T>(&kind);
  }
};

std::string_view Name(Collective::Kind kind);
std::string_view Name(Fusion::Skeleton skeleton);

}  // namespace tdsl::ir

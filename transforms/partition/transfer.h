#pragma once

#include <string>

#include "ir/box.h"
#include "ir/builder.h"
#include "transforms/sharding/rule.h"

namespace tdsl::transforms {

// The part of a whole tensor that each device has, or needs.
struct Region {
  ir::Box box;
  Split axes;  // For each dimension, the mesh axes that its interval moves with.

  static Region Of(const ir::Shape& whole, const Split& axes, const ir::Mesh& mesh);
};

// A local value that is a region of a whole tensor.
struct Held {
  ir::ValueId value;
  Region region;
};

// Whether every device holds what it needs along dimension `d` of a tensor, or along all of them.
bool Covers(const Region& have, const Region& need, const ir::Shape& whole, int d);
bool Covers(const Region& have, const Region& need, const ir::Shape& whole);

// A whole tensor in the user's terms, for the reasons on collectives.
struct Subject {
  ir::Shape shape;
  std::string name;  // "`hidden`", or "the value from line 12".
  std::string user;  // "line 14", or "the result `y`".
};

// Builds the communication that moves regions between devices.
class Transfers {
 public:
  Transfers(ir::Builder& builder, const ir::Mesh& mesh) : builder_(builder), mesh_(mesh) {}

  // Gives each device the region `need`, sending only what it lacks. `from` must be a partition of
  // the whole: along each dimension, the intervals of the devices along its mesh axes tile it.
  Held Move(const Held& from, const Region& need, const Subject& subject);
  Held Move(const Held& from, const Region& need, const ir::Shape& whole, std::string reason);

  // Exactly `need`, which `from` covers.
  Held Narrow(const Held& from, const Region& need);

  // `value` with dimension `dim` cut into `parts`, which become a new first dimension.
  ir::ValueId Stack(ir::ValueId value, int dim, int64_t parts);

  // Whether `region` is along `dim` the shard that its mesh axes give, and all shards are equal.
  bool IsEvenShard(const Region& region, int dim, const ir::Shape& whole) const;

 private:
  std::optional<Split> AxesToGather(const Region& have, const Region& need,
                                    const ir::Shape& whole) const;
  ir::ValueId Unstack(ir::ValueId stacked, const Split& gathered);

  ir::Builder& builder_;
  const ir::Mesh& mesh_;
};

}  // namespace tdsl::transforms

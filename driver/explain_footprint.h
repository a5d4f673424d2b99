#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "ir/module.h"
#include "runtime/host/box.h"

namespace tdsl::driver {

// How many elements lie in at least one of the boxes, which have one rank.
int64_t UnionSize(std::vector<tdsl::Box> boxes);

// The elements that a read touches, as a function of the device.
struct Access {
  ir::ValueId value;
  ir::Box box;      // Holds them all.
  ir::Index limit;  // They are no more than this, which is what counts for a diagonal.
};

// What the computes of a fusion read of its operands.
std::vector<Access> AccessesOf(const ir::Function& function, const ir::Op& fusion);

// The distinct elements that some reads of one buffer touch, on one device.
class Footprint {
 public:
  void Add(const Access& access, const ir::Device& device);
  void Add(ir::ValueId value, tdsl::Box box);

  int64_t Bytes(const ir::Function& function, const ir::Device& device) const;

 private:
  struct Reads {
    std::vector<tdsl::Box> boxes;
    int64_t limit = 0;
  };
  std::map<ir::ValueId, Reads> by_shape_;  // The values are reshapes of one another.
};

int64_t BytesOn(const ir::TensorType& type, const ir::Device& device);

}  // namespace tdsl::driver

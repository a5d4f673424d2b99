#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "driver/explain_access.h"
#include "ir/interpreter/place.h"
#include "ir/module.h"
#include "runtime/host/box.h"

namespace tdsl::driver {

using ir::interpreter::Place;

// How many elements lie in at least one of the boxes, which have one rank.
int64_t UnionSize(std::vector<tdsl::Box> boxes);

// Grows `box` to hold `next`, which sorts after it, if that adds nothing else.
bool Absorb(tdsl::Box& box, const tdsl::Box& next);

// The distinct elements that some accesses of one buffer touch, on one device.
class Footprint {
 public:
  void Add(const ir::Function& function, const Access& access, const Place& place);
  void Add(const ir::TensorType& type, const Place& place, tdsl::Box box);

  int64_t Bytes() const;

 private:
  struct Part {
    std::vector<tdsl::Box> boxes;
    int64_t limit = 0;
    int64_t floating = 0;  // Elements that are in none of the boxes.
  };
  Part& PartFor(const ir::TensorType& type, const Place& place);
  static void Join(std::vector<tdsl::Box>& boxes, tdsl::Box box);

  std::map<std::vector<int64_t>, Part> by_shape_;  // The buffer may be seen through reshapes.
  int element_bytes_ = 0;
  int64_t most_bytes_ = 0;
};

int64_t BytesAt(const ir::TensorType& type, const Place& place);

}  // namespace tdsl::driver

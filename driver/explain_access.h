#pragma once

#include <vector>

#include "ir/box.h"
#include "ir/module.h"

namespace tdsl::driver {

// The elements that a read or a write touches, as a function of the device and the symbols.
struct Access {
  ir::ValueId value;
  ir::Box box;      // Holds them all.
  ir::Index limit;  // They are no more than this, which is what counts for a diagonal.
  // Data says where the box lies. It is taken to lie inside the tensor, and apart from all others.
  bool floats = false;
};

struct Accesses {
  std::vector<Access> reads;
  std::vector<Access> writes;
};

Access WholeOf(const ir::Function& function, ir::ValueId value);

// What a step does with its operands and results. A library's own scratch memory is left out.
Accesses AccessesOf(const ir::Function& function, const ir::Op& step);

}  // namespace tdsl::driver

#pragma once

#include <cstdint>
#include <vector>

#include "ir/box.h"
#include "ir/mesh.h"
#include "ir/type.h"

namespace tdsl::ir::interpreter {

// A device, and the values that symbols have on it just now.
struct Place {
  Device device;
  std::vector<int64_t> symbols;

  int64_t ValueOf(const Var& var) const {
    return var.kind == Var::Kind::kDevice ? device[var.id] : symbols[var.id];
  }

  // For what uses neither axes nor nodes.
  int64_t Evaluate(const Index& index) const {
    return index.Evaluate([&](const Var& var) { return ValueOf(var); });
  }

  std::vector<int64_t> Extents(const Shape& shape) const {
    std::vector<int64_t> extents;
    extents.reserve(shape.size());
    for (const Dim& dim : shape) extents.push_back(Evaluate(dim.extent));
    return extents;
  }

  std::vector<int64_t> Begins(const Box& box) const {
    std::vector<int64_t> begins;
    begins.reserve(box.size());
    for (const Interval& interval : box) begins.push_back(Evaluate(interval.begin));
    return begins;
  }
};

}  // namespace tdsl::ir::interpreter

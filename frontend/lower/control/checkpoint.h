#pragma once

#include <cstdint>
#include <vector>

#include "frontend/lower/frame.h"

namespace tdsl::frontend {

// The state of lowering at one moment, so that one way to lower some code can be tried and undone.
class Checkpoint {
 public:
  explicit Checkpoint(Frame& frame);

  // Whether an error was met since.
  bool failed() const { return frame_.session().failures > failures_; }

  // Takes back ops, symbols, errors and assignments. It must be called in the same block.
  void Restore() const;

 private:
  Frame& frame_;
  std::vector<Binding*> variables_;
  std::vector<Value> values_;
  bool unchecked_;
  ir::Diagnostics diagnostics_;
  int64_t failures_;
  int64_t callee_operations_;
  size_t op_count_;
  size_t value_count_;
  size_t symbol_count_;
  size_t split_count_;
};

}  // namespace tdsl::frontend

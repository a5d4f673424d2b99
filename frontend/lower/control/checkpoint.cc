#include "frontend/lower/control/checkpoint.h"

#include "absl/container/flat_hash_map.h"

namespace tdsl::frontend {

Checkpoint::Checkpoint(Frame& frame)
    : frame_(frame),
      variables_(frame.Variables()),
      values_(ValuesOf(variables_)),
      unchecked_(frame.unchecked),
      diagnostics_(frame.session().diagnostics),
      failures_(frame.session().failures),
      callee_operations_(frame.emitter.callee_operations),
      op_count_(frame.emitter.function.body.ops.size()),
      value_count_(frame.emitter.function.values.size()),
      symbol_count_(frame.session().module.symbols.size()),
      split_count_(frame.emitter.splits.size()) {}

void Checkpoint::Restore() const {
  Session& session = frame_.session();
  Emitter& emitter = frame_.emitter;
  // A limit that was passed stays so, unless it is the limit on errors.
  if (session.halted_ && session.diagnostics.truncated() == diagnostics_.truncated()) return;
  if (failed()) {
    // Those without errors stay: they may be called again, and are dropped at the end if not.
    absl::erase_if(session.instances, [](const auto& entry) { return entry.second.failed; });
    session.diagnostics = diagnostics_;
    session.failures = failures_;
    session.halted_ = false;
  }
  session.module.symbols.resize(symbol_count_);
  absl::erase_if(session.trips, [&](const auto& entry) { return entry.first >= symbol_count_; });

  emitter.function.body.ops.resize(op_count_);
  emitter.function.values.resize(value_count_);
  absl::erase_if(emitter.forms, [&](const auto& entry) {
    return static_cast<size_t>(entry.first) >= value_count_;
  });
  emitter.splits.resize(split_count_);
  emitter.callee_operations = callee_operations_;

  for (size_t i = 0; i < variables_.size(); ++i) variables_[i]->value = values_[i];
  frame_.unchecked = unchecked_;
}

}  // namespace tdsl::frontend

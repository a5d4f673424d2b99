#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "frontend/lower/session.h"

// The form of an integer scalar is an index in which node variable n stands for the scalar tensor
// with ValueId n. It shows that `pos + S` and `pos` are S apart, though both are data.
namespace tdsl::frontend {

// Of an integer, a size or an integer tensor with no dimensions.
std::optional<ir::Index> FormOf(const Emitter& emitter, const Value& value);
// The same, but it reports any other operand.
std::optional<ir::Index> AsForm(const Site& site, const Operand& operand, std::string_view what);

inline bool UsesData(const ir::Index& form) { return form.Uses(ir::Var::Kind::kNode); }

// Notes the form of `result`, if `op` on `operands` has one.
void RecordForm(Emitter& emitter, const Value& result, ir::ScalarOp op,
                std::span<const Operand> operands);

// The value of a form, as a node of an integer type.
ir::NodeId NodeOf(ir::ComputeBuilder& compute, const ir::Index& form);
// As an index of `compute`. Data is clamped into `range`.
ir::Index IndexIn(ir::ComputeBuilder& compute, const ir::Index& form, ir::Range range);

// Checks at run time that `form`, which is {0} in `message`, is not above `most`, which is {1}.
void CheckAtMost(const Site& site, const ir::Index& form, int64_t most, std::string message);

// A size with the value of `form`, or 0 if that is negative. Data is held to `most`, and becomes a
// symbol, the same one for equal forms in one block.
ir::Index DefineSize(const Site& site, const ir::Index& form, int64_t most);
// The same for an operand, and with a run-time check that data is not past `most`.
std::optional<ir::Index> AsRunTimeSize(const Site& site, const Operand& operand, int64_t most);

}  // namespace tdsl::frontend

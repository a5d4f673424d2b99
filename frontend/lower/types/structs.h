#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "frontend/lower/frame.h"

namespace tdsl::frontend {

// `Name<arguments>`, with the arguments evaluated in `frame`.
std::optional<Type> ResolveStruct(Frame& frame, const Site& site, StructType type,
                                  std::span<const syntax::Expr> arguments);

// `Name(fields)`, given one argument for each field.
Value Construct(const Site& site, StructType type, std::span<const std::optional<Operand>> fields);

// Nothing unless `value` is a Record with that field.
std::optional<int> FieldNumber(const Value& value, std::string_view name);
Value TakeField(const Site& site, const Record& record, const syntax::Identifier& name);

// Checks a declaration, as far as that is possible without its arguments.
void CheckStruct(Session& session, StructType type);

}  // namespace tdsl::frontend

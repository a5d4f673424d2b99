#pragma once

#include <span>
#include <string>
#include <string_view>

#include "ir/dtype.h"
#include "ir/index.h"
#include "ir/mesh.h"
#include "ir/scalar.h"

// How IR text spells its smallest parts.
namespace tdsl::ir {

// In double quotes, with C's escapes.
std::string Quoted(std::string_view text);

// Quoted, unless it is an identifier.
std::string NameText(std::string_view name);

// "1.5:f32", or "true". It reads back exactly.
std::string ConstantText(Scalar value, DType type);

// "4 * i + min($model, 2)". `axis_names` has the name of each axis that `index` uses.
std::string Print(const Index& index, const Mesh& mesh,
                  std::span<const std::string> axis_names = {});

}  // namespace tdsl::ir

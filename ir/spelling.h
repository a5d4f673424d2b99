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

// What to call the variables of an index, each by its id. Symbols and nodes that are not listed are
// numbered.
struct VarNames {
  const Mesh& mesh;
  std::span<const std::string> axes;
  std::span<const std::string> symbols;  // As they are written, with the "?".
  std::span<const std::string> nodes;
};

// "4 * i + min($model, ?S)".
std::string Print(const Index& index, const VarNames& names);
inline std::string Print(const Index& index, const Mesh& mesh,
                         std::span<const std::string> axis_names = {}) {
  return Print(index, VarNames{mesh, axis_names});
}

}  // namespace tdsl::ir

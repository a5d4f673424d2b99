#include "ir/spelling.h"

#include <charconv>
#include <cstdlib>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "fmt/format.h"
#include "fmt/ranges.h"

namespace tdsl::ir {
namespace {

bool IsCall(const Atom& atom) {
  return atom.kind == Atom::Kind::kMin || atom.kind == Atom::Kind::kMax;
}

std::string VarText(const Var& var, const VarNames& names) {
  const auto& [kind, id, bound, low] = var;
  if (kind == Var::Kind::kAxis) return NameText(names.axes[id]);
  if (kind == Var::Kind::kDevice) return "$" + NameText(names.mesh.axes[id].name);
  if (kind == Var::Kind::kSymbol) {
    return id < std::ssize(names.symbols) ? names.symbols[id] : fmt::format("?{}", id);
  }
  return fmt::format("clamp({}, {}, {})",
                     id < std::ssize(names.nodes) ? names.nodes[id] : fmt::format("t{}", id), low,
                     bound - 1);
}

std::string AtomText(const Atom& atom, const VarNames& names) {
  if (atom.kind == Atom::Kind::kVar) return VarText(atom.var, names);
  std::vector<std::string> args;
  for (const Index& arg : atom.args) {
    const Atom* inner = arg.AsAtom();
    const bool is_primary = arg.IsConstant() || arg.AsVar() || (inner != nullptr && IsCall(*inner));
    const std::string text = Print(arg, names);
    args.push_back(IsCall(atom) || is_primary ? text : "(" + text + ")");
  }
  if (IsCall(atom)) {
    return fmt::format("{}({})", atom.kind == Atom::Kind::kMin ? "min" : "max",
                       fmt::join(args, ", "));
  }
  return fmt::to_string(fmt::join(args, atom.kind == Atom::Kind::kProduct ? " * "
                                        : atom.kind == Atom::Kind::kMod   ? " % "
                                                                          : " // "));
}

}  // namespace

std::string Quoted(std::string_view text) { return '"' + absl::CEscape(text) + '"'; }

std::string NameText(std::string_view name) {
  const bool plain =
      !name.empty() && (absl::ascii_isalpha(name[0]) || name[0] == '_') &&
      absl::c_all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; });
  return plain ? std::string(name) : Quoted(name);
}

std::string ConstantText(Scalar value, DType type) {
  if (type == DType::kBool) return value.as_unsigned() != 0 ? "true" : "false";
  if (IsComplex(type)) {
    return fmt::format("complex({}, {})", ConstantText(value, PartOf(type)),
                       ConstantText(Scalar::Float(value.imag()), PartOf(type)));
  }
  std::string digits;
  if (type == DType::kF64) {
    digits = fmt::to_string(value.as_float());
  } else if (IsFloat(type)) {
    // A float's shortest digits are easier to read, where reading them as a double rounds back.
    const auto narrow = static_cast<float>(value.as_float());
    digits = fmt::to_string(narrow);
    double read = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), read);
    if (static_cast<float>(read) != narrow) digits = fmt::to_string(value.as_float());
  } else {
    digits = IsSignedInteger(type) ? fmt::to_string(value.as_signed())
                                   : fmt::to_string(value.as_unsigned());
  }
  return fmt::format("{}:{}", digits, Name(type));
}

std::string Print(const Index& index, const VarNames& names) {
  std::string text;
  const auto append = [&](int64_t sign, const std::string& size) {
    if (!text.empty()) text += sign < 0 ? " - " : " + ";
    text += text.empty() && sign < 0 ? "-" + size : size;
  };
  // "7 - i" reads better than "-i + 7".
  const int64_t constant = index.constant();
  const bool leads = index.IsConstant() || (constant > 0 && index.terms()[0].coefficient < 0);
  if (leads) text = fmt::to_string(constant);
  for (const auto& [coefficient, atom] : index.terms()) {
    std::string factor = AtomText(*atom, names);
    const bool divides = atom->kind == Atom::Kind::kFloorDiv || atom->kind == Atom::Kind::kMod;
    const bool is_scaled = std::abs(coefficient) != 1;
    if (divides && (is_scaled || (text.empty() && coefficient < 0)))
      factor = fmt::format("({})", factor);
    append(coefficient, is_scaled ? fmt::format("{} * {}", std::abs(coefficient), factor) : factor);
  }
  if (!leads && constant != 0) append(constant, fmt::to_string(std::abs(constant)));
  return text;
}

}  // namespace tdsl::ir

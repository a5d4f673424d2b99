#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"

namespace tdsl::ir {

// An integer in [low, bound). It carries its range, so that simplification needs no context.
struct Var {
  enum class Kind : uint8_t {
    kAxis,    // The position along axis `id` of the enclosing iteration space.
    kDevice,  // This device's coordinate along mesh axis `id`.
    kSymbol,  // Module::symbols[id]: a run-time size, or a loop's counter.
    kNode,    // The integer that node `id` of the enclosing body gives, clamped into the range.
  };
  Kind kind;
  int id;
  int64_t bound;
  int64_t low = 0;  // Only a node's may be another number.

  auto operator<=>(const Var&) const = default;
};

// Both ends are included.
struct Range {
  int64_t low;
  int64_t high;
};

struct Atom;

struct Term {
  int64_t coefficient;
  std::shared_ptr<const Atom> atom;
};

// An integer expression: a constant plus a sum of terms, in a canonical order.
//
// Every way to build one simplifies it, with the help of the variables' ranges. This is the one
// simplifier behind subscripts, extents, addresses and boxes, and `==` compares simplified forms.
// Arithmetic saturates, so a huge subscript fails its bounds check instead of wrapping.
class Index {
 public:
  using Terms = absl::InlinedVector<Term, 1>;

  Index(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  explicit Index(Var var);
  explicit Index(const Term& term);

  static Index Axis(int id, int64_t bound) { return Index(Var{Var::Kind::kAxis, id, bound}); }

  int64_t constant() const { return constant_; }
  const Terms& terms() const { return terms_; }

  bool IsConstant() const { return terms_.empty(); }
  std::optional<Var> AsVar() const;   // The variable, if the expression is nothing else.
  std::optional<int> AsAxis() const;  // The same, for an axis variable's id.
  const Atom* AsAtom() const;         // The atom, if the expression is nothing else.

  Range range() const;
  int64_t bound() const { return range().high; }

  // A number that is known to divide every value; 0 for the constant 0.
  int64_t KnownDivisor() const;

  void ForEachVar(absl::FunctionRef<void(const Var&)> visit) const;
  bool Uses(Var::Kind kind) const;
  bool Uses(Var::Kind kind, int id) const;
  bool UsesAxis(int id) const { return Uses(Var::Kind::kAxis, id); }

  Index Substitute(absl::FunctionRef<Index(const Var&)> replace) const;
  Index SubstituteAxes(std::span<const Index> axes) const;

  int64_t Evaluate(absl::FunctionRef<int64_t(const Var&)> value_of) const;
  // Symbols and nodes stand at their highest values.
  int64_t Evaluate(std::span<const int64_t> device, std::span<const int64_t> axes = {}) const;

  friend Index operator+(const Index& a, const Index& b);
  friend Index operator*(const Index& a, const Index& b);
  friend std::strong_ordering operator<=>(const Index& a, const Index& b);
  friend bool operator==(const Index& a, const Index& b) { return (a <=> b) == 0; }

  template <typename H>
  friend H AbslHashValue(H state, const Index& index) {
    return H::combine(std::move(state), index.Hash());
  }

 private:
  size_t Hash() const;
  Index Scaled(int64_t factor) const;
  static Index Merge(const Index& a, const Index& b);
  static Index JoinDigits(Index sum);

  int64_t constant_ = 0;
  Terms terms_;
};

// The part of a term that is not linear. A product has two or more arguments, each a bare atom.
struct Atom {
  enum class Kind : uint8_t { kVar, kProduct, kFloorDiv, kMod, kMin, kMax };
  Kind kind;
  Var var;  // Of a kVar.
  std::vector<Index> args;
  Range range;
};

inline Index operator-(const Index& a) { return a * -1; }
inline Index operator-(const Index& a, const Index& b) { return a + -b; }

// These round toward minus infinity. The divisor is not negative, and a zero divisor gives 0.
Index FloorDiv(const Index& a, const Index& divisor);
Index Mod(const Index& a, const Index& divisor);
inline Index CeilDiv(const Index& a, int64_t divisor) { return FloorDiv(a + divisor - 1, divisor); }
// The same for numbers that are not negative.
inline int64_t DivideUp(int64_t a, int64_t divisor) { return (a + divisor - 1) / divisor; }

Index Min(const Index& a, const Index& b);
Index Max(const Index& a, const Index& b);

std::vector<Index> SubstituteAxes(std::span<const Index> indices, std::span<const Index> axes);

// The `c` of `index = c * axis + rest`, where no axis is in `c` and this one is not in `rest`.
std::optional<Index> StrideAlong(const Index& index, int axis);

}  // namespace tdsl::ir

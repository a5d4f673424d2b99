// bitcast(x, T). Between sizes, the narrower type has one more dimension at the end, which runs
// from the lowest bits to the highest. A complex number is its real part and then its imaginary
// part.

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "fmt/format.h"
#include "frontend/lower/builtins/builtins.h"
#include "frontend/lower/conversions.h"
#include "frontend/lower/operands.h"

namespace tdsl::frontend {
namespace {

using ir::DType;
using ir::NodeId;
using ir::ScalarOp;

// Takes numbers apart into unsigned words, and puts numbers of another type together from them.
class Repacker {
 public:
  Repacker(ir::BodyBuilder& body, DType from, DType to)
      : body_(body),
        to_(to),
        word_(ir::UnsignedOfSize(std::min(SizeOf(PartOf(from)), SizeOf(PartOf(to))))) {}

  std::vector<NodeId> Repack(std::span<const NodeId> numbers) {
    std::vector<NodeId> words;
    for (NodeId number : numbers) Split(number, words);
    const size_t each = SizeOf(to_) / SizeOf(word_);
    std::vector<NodeId> results;
    for (size_t at = 0; at < words.size(); at += each) {
      results.push_back(Join(std::span(words).subspan(at, each), to_));
    }
    return results;
  }

 private:
  NodeId Reinterpret(NodeId value, DType dtype) {
    return body_.Add({dtype, ir::Apply{ScalarOp::kBitcast, {value}}});
  }

  NodeId Shift(ScalarOp op, NodeId bits, int words) {
    if (words == 0) return bits;
    return body_.Call(op, {bits, body_.Number(body_.node(bits).dtype, 8 * SizeOf(word_) * words)});
  }

  void Split(NodeId number, std::vector<NodeId>& words) {
    const DType dtype = body_.node(number).dtype;
    if (IsComplex(dtype)) {
      Split(body_.Call(ScalarOp::kReal, {number}), words);
      return Split(body_.Call(ScalarOp::kImag, {number}), words);
    }
    const NodeId bits = Reinterpret(number, ir::UnsignedOfSize(SizeOf(dtype)));
    for (int i = 0; i < SizeOf(dtype) / SizeOf(word_); ++i) {
      words.push_back(body_.Cast(Shift(ScalarOp::kShiftRight, bits, i), word_));
    }
  }

  NodeId Join(std::span<const NodeId> words, DType dtype) {
    if (IsComplex(dtype)) {
      const size_t half = words.size() / 2;
      return body_.Call(ScalarOp::kComplex, {Join(words.first(half), PartOf(dtype)),
                                             Join(words.last(half), PartOf(dtype))});
    }
    const DType wide = ir::UnsignedOfSize(SizeOf(dtype));
    NodeId bits = body_.Cast(words[0], wide);
    for (int i = 1; i < std::ssize(words); ++i) {
      bits = body_.Call(ScalarOp::kBitwiseOr,
                        {bits, Shift(ScalarOp::kShiftLeft, body_.Cast(words[i], wide), i)});
    }
    return Reinterpret(bits, dtype);
  }

  ir::BodyBuilder& body_;
  DType to_;
  DType word_;
};

Value BitcastElement(const Site& site, const Operand& x, DType from, DType to) {
  if (SizeOf(from) != SizeOf(to)) {
    return site.Error(fmt::format("one element of {} cannot become {}: their sizes differ",
                                  Name(from), Name(to)));
  }
  const std::optional<NodeId> node = AsNode(site, x, from);
  if (!node) return Poison{};
  return Element{to, Repacker(*site.emitter.elements, from, to).Repack({{*node}})[0]};
}

Value BitcastTensor(const Site& site, const Tensor& x, DType to) {
  const DType from = x.type.dtype;
  const int joined = SizeOf(to) / SizeOf(from);
  const int pieces = SizeOf(from) / SizeOf(to);
  ir::Shape shape = x.type.shape;
  if (joined > 1) {
    if (shape.empty() || shape.back().extent != joined) {
      return site.Error(fmt::format("a bitcast of {} to {} needs a last dimension of size {}",
                                    Describe(Value(x)), Name(to), joined));
    }
    shape.pop_back();
  }
  if (pieces > 1) shape.push_back({pieces});
  if (!site.Check(shape)) return Poison{};

  ir::ComputeBuilder compute = site.NewCompute(shape);
  std::vector<ir::Index> indices = compute.space().vars();
  indices.resize(x.type.rank());
  std::vector<NodeId> numbers;
  for (int i = 0; i < std::max(joined, 1); ++i) {
    if (joined > 1) indices.back() = i;
    numbers.push_back(compute.Load(x.id, indices));
  }
  const std::vector<NodeId> results = Repacker(compute, from, to).Repack(numbers);
  NodeId result = results[0];
  for (int i = 1; i < pieces; ++i) {
    const NodeId piece = compute.Position(DType::kI32, compute.space().vars().back());
    const NodeId is_wanted =
        compute.Call(ScalarOp::kEqual, {piece, compute.Number(DType::kI32, i)});
    result = compute.Call(ScalarOp::kWhere, {is_wanted, results[i], result});
  }
  return site.Map(compute, result);
}

Value Bitcast(const Site& site, Arguments args) {
  const std::optional<DType> from = DTypeOf(args[0].value);
  const std::optional<DType> to = AsDType(site, args[1], std::nullopt);
  if (!to) return Poison{};
  if (from == DType::kBool || to == DType::kBool) {
    return site.Error("'bitcast' does not take or give bool; cast it from or to u8");
  }
  if (from && args[0].value.Is<Element>()) return BitcastElement(site, args[0], *from, *to);
  const std::optional<Tensor> x = AsTensor(site, args[0]);
  return x ? BitcastTensor(site, *x, *to) : Poison{};
}

}  // namespace

void AddBitcast(BuiltinTable& table) { table["bitcast"] = {{"x", "dtype"}, 2, Bitcast}; }

}  // namespace tdsl::frontend

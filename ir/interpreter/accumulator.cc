#include "ir/interpreter/accumulator.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <compare>
#include <utility>

#include "ir/scalar_eval.h"

namespace tdsl::ir::interpreter {
namespace {

template <typename Parts>
Parts Advance(Parts parts, int64_t by) {
  for (Scalar*& part : parts) part += by;
  return parts;
}

std::partial_ordering Compare(Scalar a, Scalar b, DType type) {
  if (IsFloat(type)) return a.as_float() <=> b.as_float();
  if (IsSignedInteger(type)) return a.as_signed() <=> b.as_signed();
  return a.as_unsigned() <=> b.as_unsigned();
}

// Chan's formula for the moments of the union of two samples.
void MergeMoments(std::span<Scalar* const> into, std::span<const Scalar* const> from,
                  int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const double had = into[0][i].as_float();
    const double added = from[0][i].as_float();
    if (added == 0) continue;
    const double share = added / (had + added);
    const double shift = from[1][i].as_float() - into[1][i].as_float();
    into[0][i] = Scalar::Float(had + added);
    into[1][i] = Scalar::Float(into[1][i].as_float() + shift * share);
    into[2][i] =
        Scalar::Float(into[2][i].as_float() + from[2][i].as_float() + had * share * shift * shift);
  }
}

void MergeExpSums(std::span<Scalar* const> into, std::span<const Scalar* const> from,
                  int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const Scalar peak =
        Evaluate(ScalarOp::kMaximum, DType::kF64, DType::kF64, {{into[0][i], from[0][i]}});
    const auto rescaled = [&](Scalar own, Scalar total) {
      const bool is_peak = own.as_float() == peak.as_float();
      return total.as_float() * (is_peak ? 1 : std::exp(own.as_float() - peak.as_float()));
    };
    into[1][i] = Scalar::Float(rescaled(into[0][i], into[1][i]) + rescaled(from[0][i], from[1][i]));
    into[0][i] = peak;
  }
}

template <typename T>
void MultiplyAndSum(Scalar* totals, int64_t stride, const Scalar* a, const Scalar* b,
                    int64_t count) {
  const auto product = [=](int64_t i) { return static_cast<T>(a[i].as_float() * b[i].as_float()); };
  if (stride == 0) {
    double total = totals->as_float();
    for (int64_t i = 0; i < count; ++i) total += product(i);
    *totals = Scalar::Float(total);
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    totals[i * stride] = Scalar::Float(totals[i * stride].as_float() + product(i));
  }
}

}  // namespace

Accumulator::Accumulator(Reducer reducer, std::vector<DType> types, std::vector<int64_t> shape,
                         const Combiner* combiner)
    : combiner_(combiner),
      reducer_(reducer),
      types_(std::move(types)),
      shape_(std::move(shape)),
      scratch_(types_.size()) {
  for (int part = 0; part < std::ssize(types_); ++part) {
    const Scalar identity = reducer != Reducer::kCustom  ? Identity(reducer, part, types_[part])
                            : combiner->identity.empty() ? Scalar()
                                                         : combiner->identity[part];
    totals_.emplace_back(ElementCount(shape_), identity);
  }
}

void Accumulator::Start(std::span<const Scalar* const> parts) {
  for (size_t part = 0; part < types_.size(); ++part) {
    std::copy_n(parts[part], totals_[part].size(), totals_[part].begin());
  }
}

void Accumulator::Add(int64_t offset, int64_t stride, std::span<const Scalar* const> parts,
                      int64_t count) {
  Parts totals(types_.size());
  Parts scratch(types_.size());
  for (size_t part = 0; part < types_.size(); ++part) {
    totals[part] = &totals_[part][offset];
    if (stride == 1) continue;
    scratch_[part].assign(parts[part], parts[part] + count);
    scratch[part] = scratch_[part].data();
  }
  if (stride == 1) return Merge(totals, parts, count);

  // Halving leaves one tuple, in steps that are each as wide as can be.
  for (; stride == 0 && count > 1; count -= count / 2) {
    Merge(scratch, Advance(scratch, count - count / 2), count / 2);
  }
  for (int64_t i = 0; i < count; ++i) Merge(Advance(totals, i * stride), Advance(scratch, i), 1);
}

void Accumulator::AddProducts(int64_t offset, int64_t stride, const Scalar* a, const Scalar* b,
                              int64_t count) {
  const auto add = types_[0] == DType::kF32 ? MultiplyAndSum<float> : MultiplyAndSum<double>;
  add(&totals_[0][offset], stride, a, b, count);
}

Tensor Accumulator::Total(int part, DType result) const {
  std::vector<Scalar> totals = totals_[part];
  Narrow(types_[part], totals);
  EvaluateEach(ScalarOp::kCast, result, types_[part], std::array{std::as_const(totals).data()},
               totals);
  Tensor tensor(result, shape_);
  tensor.Store(0, 1, totals);
  return tensor;
}

void Accumulator::Merge(const Parts& into, std::span<const Scalar* const> from, int64_t count) {
  const auto apply = [&](ScalarOp op) {
    const DType type = IsComplex(types_[0]) ? DType::kC128
                       : IsFloat(types_[0]) ? DType::kF64
                                            : types_[0];
    EvaluateEach(op, type, type, std::array<const Scalar*, 2>{into[0], from[0]},
                 std::span(into[0], count));
  };
  switch (reducer_) {
    case Reducer::kSum:
      return apply(ScalarOp::kAdd);
    case Reducer::kProd:
      return apply(ScalarOp::kMultiply);
    case Reducer::kMax:
      return apply(ScalarOp::kMaximum);
    case Reducer::kMin:
      return apply(ScalarOp::kMinimum);
    case Reducer::kArgMax:
    case Reducer::kArgMin:
      return MergeExtremes(into, from, count);
    case Reducer::kMoments:
      return MergeMoments(into, from, count);
    case Reducer::kExpSum:
      return MergeExpSums(into, from, count);
    case Reducer::kCustom:
      return MergeCustom(into, from, count);
  }
}

void Accumulator::MergeCustom(const Parts& into, std::span<const Scalar* const> from,
                              int64_t count) {
  constexpr int64_t kRun = 256;
  const auto& [nodes, yields] = combiner_->body;
  nodes_.resize(nodes.size() * kRun);
  const auto values = [&](size_t id) { return &nodes_[id * kRun]; };
  for (int64_t done = 0; done < count; done += kRun) {
    const int64_t length = std::min(kRun, count - done);
    for (size_t id = 0; id < nodes.size(); ++id) {
      if (const Scalar* constant = nodes[id].As<Scalar>()) {
        std::fill_n(values(id), length, *constant);
      } else if (const Read* read = nodes[id].As<Read>()) {
        const size_t part = read->operand;
        const Scalar* source = part < into.size() ? into[part] : from[part - into.size()];
        std::copy_n(source + done, length, values(id));
      } else {
        const Apply& apply = *nodes[id].As<Apply>();
        std::array<const Scalar*, 3> args = {};
        std::ranges::transform(apply.args, args.begin(), values);
        EvaluateEach(apply.op, nodes[id].dtype, nodes[apply.args.back()].dtype, args,
                     std::span(values(id), length));
      }
    }
    for (size_t part = 0; part < into.size(); ++part) {
      std::copy_n(values(yields[part]), length, into[part] + done);
    }
  }
}

void Accumulator::MergeExtremes(const Parts& into, std::span<const Scalar* const> from,
                                int64_t count) const {
  for (int64_t i = 0; i < count; ++i) {
    const Scalar old_value = into[0][i];
    const Scalar new_value = from[0][i];
    std::partial_ordering order = reducer_ == Reducer::kArgMax
                                      ? Compare(new_value, old_value, types_[0])
                                      : Compare(old_value, new_value, types_[0]);
    if (order == std::partial_ordering::unordered) {
      order = std::isnan(new_value.as_float()) <=> std::isnan(old_value.as_float());
    }
    if (order > 0 || (order == 0 && Compare(from[1][i], into[1][i], types_[1]) < 0)) {
      into[0][i] = new_value;
      into[1][i] = from[1][i];
    }
  }
}

}  // namespace tdsl::ir::interpreter

// matmul, tensordot and einsum: all label each dimension, and multiply two tensors at a time.

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "fmt/format.h"
#include "frontend/lower/builtins.h"
#include "frontend/lower/contraction_order.h"
#include "frontend/lower/conversions.h"
#include "frontend/lower/elementwise.h"
#include "frontend/lower/joining.h"
#include "frontend/lower/operands.h"
#include "frontend/lower/sizes.h"

namespace tdsl::frontend {
namespace {

using ir::DType;

// A letter, or for a broadcast dimension its negative position from the last of them.
using Label = int;
using Labels = std::vector<Label>;
using Sizes = std::map<Label, ir::Dim>;

struct Factor {
  Tensor tensor;
  Labels labels;
};

struct Precision {
  DType accumulator;
  DType result;
  bool allow_tf32;
};

Labels BroadcastLabels(int count) {
  Labels labels;
  for (int label = -count; label < 0; ++label) labels.push_back(label);
  return labels;
}

// The operands, which must have one element type. Weak ones adapt to it.
std::optional<std::vector<Factor>> AsFactors(const Site& site, Arguments operands) {
  const auto typed = std::ranges::find_if_not(operands, IsWeak, &Operand::value);
  std::vector<Factor> factors;
  for (Operand operand : operands) {
    const std::optional<DType> dtype =
        typed == operands.end() ? DType::kF32 : DTypeOf(typed->value);
    if (dtype && CanAdapt(operand.value, *dtype)) operand.value = Adapt(site, operand, *dtype);
    std::optional<Tensor> tensor = AsTensor(site, operand);
    if (!tensor) return std::nullopt;
    if (dtype && tensor->type.dtype != dtype) {
      ReportMixedTypes(site, "multiply", *typed, operand);
      return std::nullopt;
    }
    factors.push_back({std::move(*tensor)});
  }
  return factors;
}

std::optional<Precision> AsPrecision(const Site& site, const Operand& first, DType input,
                                     const Operand& dtype, const Operand& precision) {
  const std::optional<DType> result = AsDType(site, dtype, input);
  if (!result) return std::nullopt;
  const auto* mode = precision.value.As<std::string>();
  const bool tf32 = mode != nullptr && *mode == "tf32";
  if (!tf32 && !precision.value.Is<None>()) return Mismatch(site, precision, "'precision'", "tf32");
  if (IsComplex(input) && !IsComplex(*result)) {
    return Mismatch(site, dtype, fmt::format("the type of a product of {}", Name(input)),
                    "complex");
  }
  if (*result != input && (IsFloat(input) ? !IsFloat(*result) : *result == DType::kBool)) {
    return Mismatch(site, dtype, fmt::format("the type of a product of {}", Name(input)),
                    IsFloat(input) ? "a float type" : "a numeric type");
  }
  if (!CheckDomain(site, ir::Domain::kNumber, first, *result)) return std::nullopt;
  return Precision{PartOf(input) == DType::kF64 ? input : AccumulatorFor(*result), *result,
                   tf32 && input == DType::kF32};
}

// A label's dimensions have one size, or else 1.
Sizes SizesOf(std::span<const Factor> factors) {
  Sizes sizes;
  for (const Factor& factor : factors) {
    for (int d = 0; d < factor.labels.size(); ++d) {
      const ir::Dim& dim = factor.tensor.type.shape[d];
      ir::Dim& size = sizes.try_emplace(factor.labels[d], dim).first->second;
      if (size == dim || dim.extent != 1)
        size = size != dim && size.extent == 1 ? dim : JointDim(size, dim);
    }
  }
  return sizes;
}

// Checks at run time the sizes that are not proved to agree.
void Reconcile(const Site& site, std::span<Factor> factors) {
  Sizes sizes = SizesOf(factors);
  for (Factor& factor : factors) {
    ir::Shape shape = factor.tensor.type.shape;
    for (int d = 0; d < shape.size(); ++d) {
      if (shape[d].extent != 1) shape[d] = sizes[factor.labels[d]];
    }
    factor.tensor = RequireShape(site, factor.tensor, shape,
                                 "cannot multiply by " + Describe(factor.tensor.type));
  }
}

// The product of one or two factors, summed over the labels that `output` lacks.
Value Contract(const Site& site, std::span<const Factor> factors, const Labels& output,
               const Precision& precision, bool name_axes) {
  Sizes sizes = SizesOf(factors);
  Labels order = output;
  for (const Factor& factor : factors) {
    for (Label label : factor.labels) {
      if (!absl::c_linear_search(order, label)) order.push_back(label);
    }
  }
  ir::ComputeBuilder compute = site.NewCompute();
  std::map<Label, ir::Index> axes;
  for (Label label : order) {
    const std::string name(name_axes && label > 0 ? 1 : 0, static_cast<char>(label));
    const bool is_parallel = axes.size() < output.size();
    axes[label] = is_parallel ? compute.AddParallelAxis(sizes[label], name)
                              : compute.AddReducedAxis(sizes[label], name);
  }
  const bool reduces = order.size() > output.size();
  const DType dtype = reduces ? precision.accumulator : precision.result;
  std::vector<ir::NodeId> reads;
  for (const Factor& factor : factors) {
    std::vector<ir::Index> indices;
    for (int d = 0; d < factor.labels.size(); ++d) {
      const Label label = factor.labels[d];
      indices.push_back(factor.tensor.type.shape[d] == sizes[label] ? axes[label] : 0);
    }
    reads.push_back(compute.Cast(compute.Load(factor.tensor.id, std::move(indices)), dtype));
  }
  const ir::NodeId product =
      reads.size() == 1 ? reads[0] : compute.Call(ir::ScalarOp::kMultiply, {reads[0], reads[1]});
  if (!reduces) return site.Map(compute, product);
  if (!site.Check(compute.space())) return Poison{};
  ir::Op op = compute.Build({&product, 1}, ir::Reducer::kSum);
  op.As<ir::Compute>()->allow_tf32 = precision.allow_tf32;
  return site.Wrap(site.builder().Add(
      std::move(op), ir::TensorType{precision.result, compute.space().ParallelShape()}));
}

Value Matmul(const Site& site, Arguments given) {
  const std::vector<Operand> converted = ListsAsTensors(site, given);
  if (std::ranges::any_of(converted, &Value::Is<Poison>, &Operand::value)) return Poison{};
  const Arguments args = converted;
  auto refuse = [&](const std::string& reason) {
    return site.Error(fmt::format("cannot multiply {} by {}: {}", Describe(args[0].value),
                                  Describe(args[1].value), reason),
                      DeclarationNotes({&args[0], &args[1]}));
  };
  const ir::Shape& left = ShapeOf(args[0].value);
  const ir::Shape& right = ShapeOf(args[1].value);
  if (left.empty() || right.empty()) {
    return refuse(fmt::format("'{}' needs vectors or matrices", site.name));
  }
  auto batch_of = [](const ir::Shape& shape) {
    return ir::Shape(shape.begin(), shape.end() - std::min<ptrdiff_t>(std::ssize(shape), 2));
  };
  ir::Shape batch = batch_of(left);
  auto conflict = Broadcast(batch, batch_of(right));
  const ir::Dim& inner = right[right.size() == 1 ? 0 : right.size() - 2];
  if (!MayBeEqual(left.back().extent, inner.extent)) conflict = {left.back().extent, inner.extent};
  if (conflict) return refuse(Differ(site.session(), *conflict));

  std::optional<std::vector<Factor>> factors = AsFactors(site, args.first(2));
  if (!factors) return Poison{};
  const auto precision =
      AsPrecision(site, args[0], (*factors)[0].tensor.type.dtype, args[2], args[3]);
  if (!precision) return Poison{};
  Labels output = BroadcastLabels(static_cast<int>(batch.size()));
  Labels& a = (*factors)[0].labels = BroadcastLabels(static_cast<int>(left.size()) - 2);
  Labels& b = (*factors)[1].labels = BroadcastLabels(static_cast<int>(right.size()) - 2);
  if (left.size() > 1) a.push_back(output.emplace_back('m'));
  a.push_back('k');
  b.push_back('k');
  if (right.size() > 1) b.push_back(output.emplace_back('n'));
  RequireEqual(
      site, left.back().extent, inner.extent,
      fmt::format("cannot multiply {} by {}", Describe(args[0].value), Describe(args[1].value)));
  Reconcile(site, *factors);
  return Contract(site, *factors, output, *precision, /*name_axes=*/false);
}

// Which dimensions of two tensors `axes` pairs: a count of last and first ones, or two lists.
std::optional<std::array<std::vector<int>, 2>> PairedAxes(const Site& site, const Operand& axes,
                                                          int left_rank, int right_rank) {
  if (IsSequence(axes.value)) {
    const std::vector<Operand> sides = Items(axes);
    if (sides.size() != 2) return Mismatch(site, axes, "'axes'", "a count, or two lists of axes");
    const auto left = AsAxes(site, sides[0], left_rank);
    const auto right = AsAxes(site, sides[1], right_rank);
    if (!left || !right) return std::nullopt;
    if (left->size() == right->size()) return std::array{*left, *right};
    site.Error(axes, "the two lists of axes must be equally long");
    return std::nullopt;
  }
  const std::optional<int64_t> count = axes.value.Is<None>() ? 2 : AsInteger(site, axes, "'axes'");
  if (!count) return std::nullopt;
  if (*count < 0 || *count > std::min(left_rank, right_rank)) {
    site.Error(axes, fmt::format("cannot pair {} of tensors with {} and {}",
                                 Count(*count, "dimension"), left_rank, right_rank));
    return std::nullopt;
  }
  std::array<std::vector<int>, 2> paired;
  for (int d = 0; d < *count; ++d) {
    paired[0].push_back(left_rank - static_cast<int>(*count) + d);
    paired[1].push_back(d);
  }
  return paired;
}

// The arguments are x1, x2, axes, dtype and precision.
Value TensorDot(const Site& site, Arguments args) {
  std::optional<std::vector<Factor>> factors = AsFactors(site, args.first(2));
  if (!factors) return Poison{};
  Factor& a = factors->front();
  Factor& b = factors->back();
  const auto paired = PairedAxes(site, args[2], a.tensor.type.rank(), b.tensor.type.rank());
  const auto precision = AsPrecision(site, args[0], a.tensor.type.dtype, args[3], args[4]);
  if (!paired || !precision) return Poison{};
  Labels output = BroadcastLabels(a.tensor.type.rank() + b.tensor.type.rank());
  a.labels.assign(output.begin(), output.begin() + a.tensor.type.rank());
  b.labels.assign(output.begin() + a.tensor.type.rank(), output.end());
  const std::string what =
      fmt::format("cannot multiply {} by {}", Describe(a.tensor.type), Describe(b.tensor.type));
  for (size_t i = 0; i < (*paired)[0].size(); ++i) {
    const int left = (*paired)[0][i];
    const int right = (*paired)[1][i];
    const std::pair sizes(a.tensor.type.shape[left].extent, b.tensor.type.shape[right].extent);
    if (!MayBeEqual(sizes.first, sizes.second)) {
      return site.Error(fmt::format("{}: {}", what, Differ(site.session(), sizes)));
    }
    RequireEqual(site, sizes.first, sizes.second, what);
    std::erase(output, a.labels[left]);
    std::erase(output, std::exchange(b.labels[right], a.labels[left]));
  }
  Reconcile(site, *factors);
  return Contract(site, *factors, output, *precision, /*name_axes=*/false);
}

// The arguments are x1, x2 and axis. As in NumPy, the first is conjugated.
Value VecDot(const Site& site, Arguments args) {
  const Operand last{Integer{-1}, site.location};
  const Operand& axis = args[2].value.Is<None>() ? last : args[2];
  std::vector<Operand> vectors;
  for (const Operand& x : args.first(2)) {
    vectors.push_back({CallBuiltin("moveaxis", site, {x, axis, last}), x.location});
    if (vectors.back().value.Is<Poison>()) return Poison{};
  }
  if (IsComplex(DTypeOf(args[0].value).value_or(DType::kBool))) {
    vectors[0].value = CallBuiltin("conj", site, {vectors[0]});
  }
  const Operand row{CallBuiltin("expand_dims", site, {vectors[0], {Integer{-2}}}),
                    args[0].location};
  const Operand column{CallBuiltin("expand_dims", site, {vectors[1], last}), args[1].location};
  const Operand product{CallBuiltin("matmul", site, {row, column}), site.location};
  const Tuple both = MakeTuple(Tuple::Kind::kList, {Integer{-2}, Integer{-1}});
  return CallBuiltin("squeeze", site, {product, {both, site.location}});
}

// The letters of one term of an einsum, around its "..." if it has one.
struct Term {
  std::string_view before;
  std::optional<std::string_view> after;

  explicit Term(std::string_view text) : before(text.substr(0, text.find("..."))) {
    if (before.size() < text.size()) after = text.substr(before.size() + 3);
  }
  int letters() const { return static_cast<int>(before.size() + after.value_or("").size()); }
  bool IsValid() const {
    return absl::c_all_of(before, absl::ascii_isalpha) &&
           absl::c_all_of(after.value_or(""), absl::ascii_isalpha);
  }
  Labels WithBroadcast(int count) const {
    Labels labels = BroadcastLabels(count);
    labels.insert(labels.begin(), before.begin(), before.end());
    if (after) labels.insert(labels.end(), after->begin(), after->end());
    return labels;
  }
};

// The steps of an einsum give a message if the subscripts are wrong.
using Mistake = std::optional<std::string>;

Mistake LabelInputs(std::string_view inputs, std::vector<Factor>& factors) {
  const std::vector<std::string_view> texts = absl::StrSplit(inputs, ',');
  if (texts.size() != factors.size()) {
    return fmt::format("the subscripts describe {}, but {} given",
                       Count(std::ssize(texts), "operand"),
                       factors.size() == 1 ? "1 is" : fmt::format("{} are", factors.size()));
  }
  for (int i = 0; i < texts.size(); ++i) {
    const Term term(texts[i]);
    const ir::TensorType& type = factors[i].tensor.type;
    if (!term.IsValid())
      return fmt::format("\"{}\" may hold only letters and one \"...\"", texts[i]);
    if (term.after ? term.letters() > type.rank() : term.letters() != type.rank()) {
      return fmt::format("\"{}\" names {}, but its operand is {}", texts[i],
                         Count(term.letters(), "dimension"), Describe(type));
    }
    factors[i].labels = term.WithBroadcast(type.rank() - term.letters());
  }
  return std::nullopt;
}

Mistake CompareSizes(const Session& session, std::span<const Factor> factors) {
  std::map<Label, std::pair<ir::Index, const Factor*>> seen;
  for (const Factor& factor : factors) {
    for (int d = 0; d < factor.labels.size(); ++d) {
      const Label label = factor.labels[d];
      const ir::Index& size = factor.tensor.type.shape[d].extent;
      auto& [known, source] = seen.try_emplace(label, size, &factor).first->second;
      const bool broadcasts = source != &factor && (known == 1 || size == 1);
      if (!MayBeEqual(size, known) && !broadcasts) {
        return fmt::format("{} is {} in {}, but {} in {}",
                           label > 0 ? fmt::format("'{:c}'", label) : "a dimension of \"...\"",
                           SizeText(session, known), Describe(source->tensor.type),
                           SizeText(session, size), Describe(factor.tensor.type));
      }
      if (known == 1) known = size, source = &factor;
    }
  }
  return std::nullopt;
}

// With no "->", the output is the broadcast dimensions and then the letters used once, in order.
Mistake LabelOutput(std::optional<std::string_view> text, std::span<const Factor> factors,
                    Labels& output) {
  std::map<Label, int> uses;
  for (const Factor& factor : factors) {
    for (Label label : factor.labels) ++uses[label];
  }
  if (!text) {
    for (const auto& [label, count] : uses) {
      if (label < 0 || count == 1) output.push_back(label);
    }
    return std::nullopt;
  }
  const Term term(*text);
  const int broadcast = uses.empty() ? 0 : std::max(-uses.begin()->first, 0);
  if (!term.IsValid()) return fmt::format("\"{}\" may hold only letters and one \"...\"", *text);
  if (broadcast > 0 && !term.after) return "the output needs \"...\", since an input has it";
  output = term.WithBroadcast(broadcast);
  for (Label label : output) {
    if (!uses.contains(label)) return fmt::format("the output's '{:c}' is in no input", label);
    if (absl::c_count(output, label) > 1) return fmt::format("the output has '{:c}' twice", label);
  }
  return std::nullopt;
}

// Multiplies two at a time, in the cheapest order. A run-time size counts as its bound.
Value ContractInTurn(const Site& site, std::vector<Factor> factors, const Labels& output,
                     const Precision& precision) {
  Reconcile(site, factors);
  if (factors.size() <= 2) return Contract(site, factors, output, precision, /*name_axes=*/true);
  std::map<Label, size_t> numbers;
  std::vector<double> sizes;
  for (const auto& [label, dim] : SizesOf(factors)) {
    numbers[label] = sizes.size();
    sizes.push_back(static_cast<double>(dim.extent.bound()));
  }
  auto as_set = [&](const Labels& labels) {
    LabelSet set;
    for (Label label : labels) set[numbers[label]] = true;
    return set;
  };
  std::vector<LabelSet> operands(factors.size());
  std::ranges::transform(factors, operands.begin(), as_set, &Factor::labels);
  const std::vector<Product> products = OrderProducts(operands, as_set(output), sizes);
  for (const Product& product : products) {
    const std::array pair = {factors[product.left], factors[product.right]};
    Labels kept;
    for (const Factor& factor : pair) {
      for (Label label : factor.labels) {
        if (product.kept[numbers[label]] && !absl::c_linear_search(kept, label))
          kept.push_back(label);
      }
    }
    if (&product == &products.back()) kept = output;
    const Value result = Contract(site, pair, kept, precision, /*name_axes=*/true);
    if (result.Is<Poison>()) return result;
    factors.push_back({*result.As<Tensor>(), std::move(kept)});
  }
  return factors.back().tensor;
}

// The arguments are subscripts, dtype, precision, and then the operands.
Value Einsum(const Site& site, Arguments args) {
  const auto* subscripts = args[0].value.As<std::string>();
  if (subscripts == nullptr) {
    Mismatch(site, args[0], "the first argument of 'einsum'", "a string such as \"ij,jk->ik\"");
    return Poison{};
  }
  std::optional<std::vector<Factor>> factors = AsFactors(site, args.subspan(3));
  if (!factors) return Poison{};
  const std::string text = absl::StrReplaceAll(*subscripts, {{" ", ""}});
  const std::vector<std::string_view> sides = absl::StrSplit(text, absl::MaxSplits("->", 1));
  Labels output;
  Mistake mistake = LabelInputs(sides[0], *factors);
  if (!mistake) mistake = CompareSizes(site.session(), *factors);
  if (!mistake) {
    mistake =
        LabelOutput(sides.size() == 2 ? std::optional(sides[1]) : std::nullopt, *factors, output);
  }
  if (mistake) return site.Error(args[0], *mistake);
  const auto precision =
      AsPrecision(site, args[3], (*factors)[0].tensor.type.dtype, args[1], args[2]);
  return precision ? ContractInTurn(site, std::move(*factors), output, *precision) : Poison{};
}

}  // namespace

void AddContractions(BuiltinTable& table) {
  table["matmul"] = {{"x1", "x2", "dtype", "precision"}, 2, Matmul};
  table["tensordot"] = {{"x1", "x2", "axes", "dtype", "precision"}, 2, TensorDot};
  table["vecdot"] = {{"x1", "x2", "axis"}, 2, VecDot};
  table["einsum"] = {{"subscripts", "dtype", "precision"}, 1, Einsum, /*variadic=*/true};
}

}  // namespace tdsl::frontend

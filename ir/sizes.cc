#include "ir/sizes.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "fmt/format.h"
#include "fmt/ranges.h"

namespace tdsl::ir {
namespace {

// The one symbol in `index`, unless there are more.
std::optional<Var> OnlySymbol(const Index& index) {
  std::optional<Var> found;
  bool is_alone = true;
  index.ForEachVar([&](const Var& var) {
    is_alone &= !found || found == var;
    found = var;
  });
  return is_alone ? found : std::nullopt;
}

// The values of its symbol at which `extent` is `size`, if it is monotonic. They may pass the
// bound, for an error to say by how much.
Range Solve(const Index& extent, int64_t size) {
  constexpr int64_t kLimit = int64_t{1} << 60;
  const auto at = [&](int64_t value) { return extent.Evaluate([&](const Var&) { return value; }); };
  const int64_t sign = at(kLimit) < at(0) ? -1 : 1;
  const auto first_from = [&](int64_t wanted) {
    int64_t low = 0;
    for (int64_t high = kLimit; low < high;) {
      const int64_t middle = low + (high - low) / 2;
      if (sign * at(middle) < wanted) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  };
  return {first_from(sign * size), first_from(sign * size + 1) - 1};
}

class SizeSolver {
 public:
  SizeSolver(const Module& module, const Function& entry,
             std::span<const std::vector<int64_t>> shapes, SymbolValues known)
      : module_(module), entry_(entry), shapes_(shapes), values_(std::move(known)) {}

  absl::StatusOr<SymbolValues> Run() && {
    for (size_t i = 0; i < shapes_.size(); ++i) {
      if (shapes_[i].size() != entry_.inputs[i].type.shape.size()) return Mismatch(i, "");
    }
    // A size that one dimension gives may be what lets another give the next. What is not linear is
    // solved only when nothing else is left, since it may not be monotonic.
    for (int idle_rounds = 0; idle_rounds < 2;) {
      const size_t before = values_.size();
      for (size_t i = 0; i < shapes_.size(); ++i) {
        for (size_t d = 0; d < shapes_[i].size(); ++d) {
          ABSL_RETURN_IF_ERROR(Match(i, d, idle_rounds > 0 && values_.size() == before));
        }
      }
      idle_rounds = values_.size() > before ? 0 : idle_rounds + 1;
    }
    for (int id : entry_.sizes) {
      if (values_.contains(id)) continue;
      return absl::InvalidArgumentError(
          fmt::format("the shapes of the inputs of '{}' do not give the size {}", entry_.name,
                      module_.symbols[id].name));
    }
    return std::move(values_);
  }

 private:
  absl::Status Match(size_t input, size_t d, bool solves_any) {
    const Index& declared = entry_.inputs[input].type.shape[d].extent;
    const Index extent = Specialize(declared, values_);
    const int64_t size = shapes_[input][d];
    if (extent.IsConstant()) {
      return extent == size ? absl::OkStatus() : Mismatch(input, DescribeSizes(declared));
    }
    const std::optional<Var> symbol = OnlySymbol(extent);
    const bool is_linear =
        extent.terms().size() == 1 && extent.terms()[0].atom->kind == Atom::Kind::kVar;
    if (!symbol || !(is_linear || solves_any)) return absl::OkStatus();
    const std::string& name = module_.symbols[symbol->id].name;
    const auto [low, high] = Solve(extent, size);
    if (low > high) return Mismatch(input, fmt::format(", which no value of {} gives", name));
    if (low >= symbol->bound) {
      return Mismatch(input, fmt::format(": {} would be {}, past its bound of {}", name, low,
                                         symbol->bound - 1));
    }
    if (low == std::min(high, symbol->bound - 1)) {
      values_[symbol->id] = low;
      sources_[symbol->id] = entry_.inputs[input].name;
    }
    return absl::OkStatus();
  }

  // ", and S is 7 (from 'x')"
  std::string DescribeSizes(const Index& extent) const {
    std::string text;
    for (int id : entry_.sizes) {
      if (!extent.Uses(Var::Kind::kSymbol, id) || !values_.contains(id)) continue;
      text += fmt::format(", and {} is {}", module_.symbols[id].name, values_.at(id));
      if (sources_.contains(id)) text += fmt::format(" (from '{}')", sources_.at(id));
    }
    return text;
  }

  absl::Status Mismatch(size_t input, const std::string& reason) const {
    const Port& port = entry_.inputs[input];
    return absl::InvalidArgumentError(fmt::format("'{}' has type {}, but its shape is {}{}",
                                                  port.name, Describe(port.type), shapes_[input],
                                                  reason));
  }

  const Module& module_;
  const Function& entry_;
  std::span<const std::vector<int64_t>> shapes_;
  SymbolValues values_;
  absl::flat_hash_map<int, std::string> sources_;  // The input that gave each size.
};

}  // namespace

absl::StatusOr<SymbolValues> InferSizes(const Module& module, const Function& entry,
                                        std::span<const std::vector<int64_t>> shapes,
                                        SymbolValues known) {
  if (shapes.size() != entry.inputs.size()) {
    return absl::InvalidArgumentError(fmt::format("the number of inputs of '{}' is {}, not {}",
                                                  entry.name, entry.inputs.size(), shapes.size()));
  }
  return SizeSolver(module, entry, shapes, std::move(known)).Run();
}

}  // namespace tdsl::ir

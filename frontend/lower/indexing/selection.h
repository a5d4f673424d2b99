#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "frontend/lower/indexing/subscripts.h"

// Which elements of a tensor a subscript names, by NumPy's rules. Reads and writes share it.
namespace tdsl::frontend {

// What is taken along one dimension of the base.
struct Choice {
  ir::Index begin;  // A form: see scalar_forms.h.
  int64_t step = 1;
  std::optional<int> axis;    // Of the result, for a slice.
  std::optional<Tensor> ids;  // For a tensor of indices.
  bool is_inside = false;     // Whether it is known to be in range.
};

struct Selection {
  std::vector<Choice> choices;
  ir::Shape shape;
  // The axes of the result that the tensors of indices are broadcast over.
  int first_ids_axis = 0;
  int ids_rank = 0;
};

// Unless `is_covered`, what may be out of range is reported, or checked at run time.
std::optional<Selection> Select(const Site& site, const Operand& base,
                                std::span<const Selector> selectors, bool is_covered);

// The subscripts and guards of the element of `base` at `position` in the selection.
ir::Read Locate(const Site& site, ir::ComputeBuilder& compute, const Tensor& base,
                const Selection& selection, std::span<const ir::Index> position);

// The selected elements, and outside the tensor `otherwise`, a Constant or a Tensor, or else zero.
Value Gather(const Site& site, const Tensor& base, const Selection& selection,
             const Value& otherwise = None{});

// Checks at run time that each of `ids` is in [0, size).
void CheckIds(const Site& site, const Tensor& ids, const ir::Index& size);

// Neither a slice, `...` nor None.
bool IsIndex(const Selector& selector);

std::nullopt_t WrongCount(const Site& site, const Operand& base, int64_t count);

// Where the index `value`, whose form is `form`, points. Only a constant counts from the end.
ir::Index FromEitherEnd(const Value& value, const ir::Index& form, const ir::Index& size);

// The form of one index. Unless `is_covered`, it is reported or checked if out of range.
std::optional<Choice> ChooseOne(const Site& site, const Operand& index, const ir::Index& size,
                                bool is_covered);
// Likewise a slice, and its length.
std::optional<std::pair<Choice, ir::Dim>> ChooseSlice(const Site& site, const Selector& selector,
                                                      const ir::Dim& dim, bool is_covered);

}  // namespace tdsl::frontend

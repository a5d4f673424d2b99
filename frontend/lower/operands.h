#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "frontend/lower/session.h"

// Each reads an operand as the kind of thing that an operation needs, or reports that it is not
// and gives nothing. Poison gives nothing, silently. `what` names the operand: "a size".
namespace tdsl::frontend {

// Reports "<what> must be <expected>, but this is ...".
std::nullopt_t Mismatch(const Site& site, const Operand& operand, std::string_view what,
                        std::string_view expected);

std::optional<int64_t> AsInteger(const Site& site, const Operand& operand, std::string_view what);
std::optional<double> AsReal(const Site& site, const Operand& operand, std::string_view what);
// An integer that depends on no data.
std::optional<ir::Index> AsIndex(const Site& site, const Operand& operand, std::string_view what);
// A run-time size that is negative counts as 0. In a shape it is an error at run time.
std::optional<ir::Dim> AsSize(const Site& site, const Operand& operand);
std::optional<ir::Shape> AsShape(const Site& site, const Operand& operand);

// None gives `otherwise`.
std::optional<bool> AsFlag(const Site& site, const Operand& operand, std::string_view what,
                           bool otherwise);
std::optional<ir::DType> AsDType(const Site& site, const Operand& operand,
                                 std::optional<ir::DType> otherwise);

// A string that is one of `words`. None gives the first.
std::optional<std::string_view> AsWord(const Site& site, const Operand& operand,
                                       std::string_view what,
                                       std::initializer_list<std::string_view> words);

// A number becomes a tensor with no dimensions.
std::optional<Tensor> AsTensor(const Site& site, const Operand& operand);

// One axis or a list of distinct ones, counted from either end of `rank` dimensions.
std::optional<std::vector<int>> AsAxes(const Site& site, const Operand& operand, int rank);

// The same, but None gives all of them.
std::optional<std::vector<int>> AxesOrAll(const Site& site, const Operand& operand, int rank);

// One axis. None gives `otherwise`.
std::optional<int> OneAxis(const Site& site, const Operand& operand, int rank, int otherwise);

// The items of a tuple or list, each with its own location where it has one; else the operand.
std::vector<Operand> Items(const Operand& operand);

// The reverse. It is Poison if an item is, so no tuple holds Poison.
Value Pack(const Site& site, Tuple::Kind kind, std::vector<Value> items);

}  // namespace tdsl::frontend

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tdsl::ir {

// An associative and commutative way to combine tuples of scalars, with its identity.
enum class Reducer : uint8_t {
  kSum,
  kProd,
  kMax,  // Passes NaN on. On bool it is `any`. Identity: -inf, or the type's lowest.
  kMin,  // Likewise; on bool it is `all`.
  // (value, integer position): a NaN wins, else the extreme; the lower position breaks ties.
  // The identity's position is the highest of its type.
  kArgMax,
  kArgMin,
  // (count, mean, sum of squared deviations from the mean), all of one float type. Identity: zeros.
  kMoments,
  // (peak, total) of one float type, which stand for total * exp(peak). The peak is the maximum, so
  // that nothing overflows. Identity: (-inf, 0).
  kExpSum,
  kCustom,  // The op's Combiner says how, and of how many scalars.
};

std::string_view Name(Reducer reducer);
std::optional<Reducer> ReducerNamed(std::string_view name);

// How many scalars are in its tuple; 0 for kCustom.
int Arity(Reducer reducer);
// What one of them is, such as "position". Empty if it is the only one.
std::string_view MemberName(Reducer reducer, int element);

}  // namespace tdsl::ir

#include "ir/dtype.h"

#include <array>

namespace tdsl::ir {
namespace {

enum class Kind : uint8_t { kBool, kSigned, kUnsigned, kFloat };

struct Row {
  std::string_view name;
  Kind kind;
  int size;
};

// In the order of DType.
constexpr auto kRows = std::to_array<Row>({
    {"bool", Kind::kBool, 1},
    {"i8", Kind::kSigned, 1},
    {"i16", Kind::kSigned, 2},
    {"i32", Kind::kSigned, 4},
    {"i64", Kind::kSigned, 8},
    {"u8", Kind::kUnsigned, 1},
    {"u16", Kind::kUnsigned, 2},
    {"u32", Kind::kUnsigned, 4},
    {"u64", Kind::kUnsigned, 8},
    {"f16", Kind::kFloat, 2},
    {"bf16", Kind::kFloat, 2},
    {"f32", Kind::kFloat, 4},
    {"f64", Kind::kFloat, 8},
});

const Row& RowOf(DType type) { return kRows[static_cast<int>(type)]; }

}  // namespace

std::string_view Name(DType type) { return RowOf(type).name; }

std::optional<DType> DTypeNamed(std::string_view name) {
  for (int i = 0; i < kRows.size(); ++i) {
    if (kRows[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

int SizeOf(DType type) { return RowOf(type).size; }
bool IsFloat(DType type) { return RowOf(type).kind == Kind::kFloat; }
bool IsSignedInteger(DType type) { return RowOf(type).kind == Kind::kSigned; }
bool IsUnsignedInteger(DType type) { return RowOf(type).kind == Kind::kUnsigned; }

DType AccumulatorFor(DType type) { return IsFloat(type) && SizeOf(type) < 4 ? DType::kF32 : type; }

}  // namespace tdsl::ir

#include "driver/tensors/stored_tensor.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <utility>

#include "driver/error.h"
#include "fmt/ranges.h"

namespace tdsl::driver {
namespace {

using ir::DType;

// NumPy has no bf16 of its own, and saves that of ml_dtypes as two raw bytes.
constexpr StoredType kStoredTypes[] = {
    {DType::kBool, "BOOL", "b1"}, {DType::kI8, "I8", "i1"},     {DType::kI16, "I16", "i2"},
    {DType::kI32, "I32", "i4"},   {DType::kI64, "I64", "i8"},   {DType::kU8, "U8", "u1"},
    {DType::kU16, "U16", "u2"},   {DType::kU32, "U32", "u4"},   {DType::kU64, "U64", "u8"},
    {DType::kF16, "F16", "f2"},   {DType::kBF16, "BF16", "V2"}, {DType::kF32, "F32", "f4"},
    {DType::kF64, "F64", "f8"},
};

bool Widens(DType from, DType to) {
  return IsFloat(from) && IsFloat(to) && SizeOf(from) < SizeOf(to);
}

void CopyColumnMajor(std::string_view from, ir::Tensor& to) {
  const std::vector<int64_t>& shape = to.shape();
  const int64_t width = SizeOf(to.dtype());
  for (int64_t offset = 0; offset < to.size(); ++offset) {
    int64_t rest = offset;
    int64_t source = 0;
    for (auto extent = shape.rbegin(); extent != shape.rend(); ++extent) {
      source = source * *extent + rest % *extent;
      rest /= *extent;
    }
    std::memcpy(&to.bytes()[offset * width], &from[source * width], width);
  }
}

ir::Tensor ReadElements(const StoredTensor& stored, DType dtype) {
  ir::Tensor tensor(dtype, stored.shape);
  const std::span<std::byte> bytes = tensor.bytes();
  if (stored.column_major) {
    CopyColumnMajor(stored.data.bytes, tensor);
  } else {
    std::ranges::copy(std::as_bytes(std::span(stored.data.bytes)), bytes.begin());
  }
  if (stored.big_endian) {
    const size_t width = SizeOf(dtype);
    for (size_t at = 0; at < bytes.size(); at += width) {
      std::ranges::reverse(bytes.subspan(at, width));
    }
  }
  if (dtype == DType::kBool) {
    for (std::byte& flag : bytes) flag = std::min(flag, std::byte{1});
  }
  return tensor;
}

}  // namespace

std::span<const StoredType> StoredTypes() { return kStoredTypes; }

const StoredType& StoredTypeOf(DType dtype) {
  return *std::ranges::find(kStoredTypes, dtype, &StoredType::dtype);
}

std::optional<int64_t> ByteSize(DType dtype, std::span<const int64_t> shape) {
  int64_t bytes = SizeOf(dtype);
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) return std::nullopt;
  }
  return bytes;
}

absl::StatusOr<ir::Tensor> Load(const StoredTensor& stored, const ir::Port& port) {
  const DType wanted = port.type.dtype;
  const std::vector<int64_t> shape = ir::Extents(port.type.shape);
  if (!stored.dtype || stored.shape != shape ||
      (*stored.dtype != wanted && !Widens(*stored.dtype, wanted))) {
    return Error("input '{}' is declared {}, but '{}' holds {}", port.name,
                 Describe(Name(wanted), shape), stored.path,
                 Describe(stored.dtype ? Name(*stored.dtype) : stored.type_name, stored.shape));
  }
  ir::Tensor tensor = ReadElements(stored, *stored.dtype);
  if (tensor.dtype() == wanted) return tensor;
  ir::Tensor wide(wanted, shape);
  for (int64_t offset = 0; offset < wide.size(); ++offset) wide.Set(offset, tensor.Get(offset));
  return wide;
}

std::string Describe(std::string_view type_name, std::span<const int64_t> shape) {
  if (shape.empty()) return std::string(type_name);
  return fmt::format("{}[{}]", type_name, fmt::join(shape, ", "));
}

std::string FormatElement(const ir::Tensor& tensor, int64_t offset) {
  const ir::Scalar value = tensor.Get(offset);
  if (tensor.dtype() == DType::kBool) return fmt::to_string(value.as_unsigned() != 0);
  if (IsSignedInteger(tensor.dtype())) return fmt::to_string(value.as_signed());
  if (IsUnsignedInteger(tensor.dtype())) return fmt::to_string(value.as_unsigned());
  if (tensor.dtype() == DType::kF64) return fmt::to_string(value.as_float());
  return fmt::to_string(static_cast<float>(value.as_float()));
}

}  // namespace tdsl::driver

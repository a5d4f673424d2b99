// The format: the header's size in 8 bytes, the header in JSON, then the tensors' bytes.
#include "driver/tensors/safetensors.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <utility>

#include "absl/status/status_macros.h"
#include "driver/error.h"
#include "nlohmann/json.hpp"

namespace tdsl::driver {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kLargestHeader = 100'000'000;  // The format's own limit.
constexpr size_t kPrefixSize = sizeof(uint64_t);

std::optional<std::vector<int64_t>> ReadSizes(const Json& entry, std::string_view key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const Json& item : *list) {
    if (!item.is_number_unsigned() || !std::in_range<int64_t>(item.get<uint64_t>())) {
      return std::nullopt;
    }
    sizes.push_back(item.get<int64_t>());
  }
  return sizes;
}

// `data` is all that follows the header.
absl::StatusOr<StoredTensor> ReadEntry(const std::string& path, const std::string& name,
                                       const Json& entry, const MappedFile& data) {
  const auto type = entry.find("dtype");
  const auto shape = ReadSizes(entry, "shape");
  const auto offsets = ReadSizes(entry, "data_offsets");
  if (type == entry.end() || !type->is_string() || !shape || !offsets || offsets->size() != 2 ||
      offsets->front() > offsets->back()) {
    return Error("'{}' has a bad header: '{}' needs a valid dtype, shape and data_offsets", path,
                 name);
  }
  const int64_t size = offsets->back() - offsets->front();
  if (std::cmp_greater(offsets->back(), data.bytes.size())) {
    return Error("'{}' is truncated: '{}' ends at byte {} of the data, which has only {}", path,
                 name, offsets->back(), data.bytes.size());
  }
  StoredTensor tensor = {.path = path,
                         .type_name = type->get<std::string>(),
                         .shape = *shape,
                         .data = {data.mapping, data.bytes.substr(offsets->front(), size)}};
  const auto known = std::ranges::find(StoredTypes(), tensor.type_name, &StoredType::safetensors);
  if (known == StoredTypes().end() || tensor.type_name.empty()) return tensor;
  if (ByteSize(known->dtype, *shape) != size) {
    return Error("'{}' has a bad header: '{}' is {}, which does not take the {} bytes given to it",
                 path, name, Describe(Name(known->dtype), *shape), size);
  }
  tensor.dtype = known->dtype;
  return tensor;
}

}  // namespace

absl::StatusOr<absl::flat_hash_map<std::string, StoredTensor>> OpenSafetensors(
    const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(MappedFile file, MapFile(path));
  if (file.bytes.size() <= kPrefixSize) return Error("'{}' is truncated: it has no header", path);
  uint64_t header_size = 0;
  std::memcpy(&header_size, file.bytes.data(), kPrefixSize);
  file.bytes.remove_prefix(kPrefixSize);
  if (header_size > kLargestHeader) return Error("'{}' is not a safetensors file", path);
  if (header_size > file.bytes.size()) {
    return Error("'{}' is truncated: it has {} of its header's {} bytes", path, file.bytes.size(),
                 header_size);
  }
  const Json header =
      Json::parse(file.bytes.substr(0, header_size), nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) return Error("'{}' has a bad header: it is not a JSON object", path);
  file.bytes.remove_prefix(header_size);

  absl::flat_hash_map<std::string, StoredTensor> tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    ABSL_ASSIGN_OR_RETURN(tensors[name], ReadEntry(path, name, entry, file));
  }
  return tensors;
}

OutputFile EncodeSafetensors(const fs::path& path, std::span<const ir::Port> ports,
                             std::span<const ir::Tensor> tensors) {
  // The format allows no gaps, so only putting wide types first keeps every tensor aligned.
  std::vector<size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return SizeOf(tensors[i].dtype()); });

  OutputFile file = {.path = path};
  Json header = Json::object();
  size_t offset = 0;
  for (const size_t i : order) {
    const std::string_view bytes = file.tail.emplace_back(BytesOf(tensors[i]));
    const auto [rank, keys] = KeysOf(ports[i]);
    const std::vector<int64_t> shape(tensors[i].shape().begin() + rank, tensors[i].shape().end());
    for (const std::string& key : keys) {
      const size_t end = offset + bytes.size() / keys.size();
      header[key] = {{"dtype", StoredTypeOf(tensors[i].dtype()).safetensors},
                     {"shape", shape},
                     {"data_offsets", {offset, end}}};
      offset = end;
    }
  }
  std::string text = header.dump();
  const uint64_t padded = (text.size() + kPrefixSize - 1) / kPrefixSize * kPrefixSize;
  text.resize(padded, ' ');
  file.head = std::string(reinterpret_cast<const char*>(&padded), kPrefixSize) + text;
  return file;
}

}  // namespace tdsl::driver
